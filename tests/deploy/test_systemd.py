import secrets

from bridges import check_bridge
from harness import need
from machines import Machine, cluster, service
from sandbox import HAS_USERS
from support import bearer, eventually, http, key_of


def test_the_example_settings_give_a_node_and_a_bridge_as_they_stand(world, image):
    machine = Machine(world, image, secrets.token_hex(32))
    bridge = machine.start("geo-bridge", {})
    assert bridge.wait() != 0, "with no key it fails, so that systemd starts it again"
    assert service("geo-bridge.service")["Restart"] == "on-failure"

    node = machine.start("fabriq", {})
    machine.found()
    operator = machine.shell()
    operator.healthy(1)
    machine.make_bridge_key(operator)
    bridge.launch()
    eventually(lambda: "http://127.0.0.1:7500/" in bridge.output_file.read_text(), "the bridge")
    assert (bridge.stop(), node.stop()) == (0, 0)


def test_other_machines_are_served_over_https_alone_by_a_bridge_with_its_own_key(world, image):
    [machine] = cluster(world, image, size=1)
    assert http(f"https://{machine.address}/v1/queues", headers=bearer(machine.url()))[0] == 200
    check_bridge(machine.bridge, machine.operator, machine.url(), f"https://{machine.bridge_address}")


def test_admin_on_a_table_and_push_on_a_queue_are_enough_for_a_bridge(world, image):
    [machine] = cluster(world, image, size=1)
    rights = ["--admin", "geo.buses", "--push", "geo.depot", "--admin", "_geo-bridge.*"]
    machine.install(
        "geo-bridge.url", machine.operator.run("fabriq", "key", "create", "geo-bridge", *rights), "geo-bridge"
    )
    assert machine.bridge.stop() == 0
    machine.bridge.launch()
    eventually(lambda: http(f"https://{machine.bridge_address}/readyz")[0] == 200, "the bridge")
    check_bridge(machine.bridge, machine.operator, machine.url(), f"https://{machine.bridge_address}")


def test_the_user_of_the_bridge_cannot_read_what_is_the_nodes(world, image):
    need(HAS_USERS, "more than one user")
    [machine] = cluster(world, image, size=1)
    for private in [machine.secret, key_of(machine.url()), (machine.etc / "fabriq.key").read_text().splitlines()[1]]:
        assert machine.node.holds(private)
        assert not machine.bridge.holds(private)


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
