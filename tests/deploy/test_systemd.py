import secrets

from machines import Machine, cluster, service
from support import eventually


def test_the_example_settings_give_a_node_and_a_bridge_as_they_stand(world, image):
    machine = Machine(world, image, secrets.token_hex(32))
    bridge = machine.start("geo-bridge", {})
    assert bridge.wait() != 0, "with no cluster it fails, so that systemd starts it again"
    assert service("geo-bridge.service")["Restart"] == "on-failure"

    node = machine.start("fabriq", {})
    machine.found()
    operator = machine.shell()
    operator.healthy(1)
    bridge.launch()
    eventually(lambda: "http://127.0.0.1:7500/" in bridge.output_file.read_text(), "the bridge")
    assert (bridge.stop(), node.stop()) == (0, 0)


def test_three_machines_keep_their_messages_through_a_restart(world, image):
    machines = cluster(world, image)
    operator, status = machines[0].operator, machines[0].status
    assert sorted(node["zone"] for node in status["nodes"]) == ["a", "b", "c"]
    operator.run("fabriq", "queue", "create", "orders")
    operator.run("fabriq", "push", "orders", "paid")

    assert machines[0].node.stop() == 0
    machines[0].node.launch()
    assert operator.healthy()["cluster"] == status["cluster"]
    assert operator.run("fabriq", "pop", "orders", "--wait", "60s") == "paid\n"
