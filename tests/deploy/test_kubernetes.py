import pytest

from pods import Pod, StatefulSet, manifests
from support import eventually


@pytest.fixture
def owner(world, image):
    return StatefulSet(world, image)


def ready(pods):
    eventually(lambda: all(pod.passes("readiness") for pod in pods), "ready pods")
    return pods[-1].node.healthy()


def identities(status):
    return status["cluster"], {node["address"].split(".")[0]: node["id"] for node in status["nodes"]}


def waits(pod):
    """Whether a pod with an empty volume goes on waiting for the others, alive and not ready, and founds nothing."""
    identity = pod.volumes["data"] / "node.json"
    eventually(lambda: identity.exists() or "cannot join yet" in pod.node.log(), "the pod to give up a first try")
    return not identity.exists() and pod.passes("startup") and pod.passes("liveness") and not pod.passes("readiness")


def test_nodes_start_together_and_have_names_before_they_are_ready():
    found = manifests()
    spec = found["StatefulSet", "fabriq"]["spec"]
    headless = found["Service", spec["serviceName"]]["spec"]
    assert spec["podManagementPolicy"] == "Parallel"
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert spec["template"]["spec"]["enableServiceLinks"] is False


def test_selectors_and_target_ports_lead_to_the_pods():
    found = manifests()
    template = found["StatefulSet", "fabriq"]["spec"]["template"]
    selectors = [document["spec"]["selector"] for document in found.values()]
    selectors += [spread["labelSelector"] for spread in template["spec"]["topologySpreadConstraints"]]
    assert all(selector.get("matchLabels", selector) == template["metadata"]["labels"] for selector in selectors)

    containers = template["spec"]["containers"]
    opened = {(port["name"], port.get("protocol", "TCP")) for each in containers for port in each["ports"]}
    served = [port for document in found.values() for port in document["spec"].get("ports", [])]
    assert {(port["targetPort"], port.get("protocol", "TCP")) for port in served} == opened


def test_pods_return_under_new_addresses_and_without_a_volume_to_the_same_cluster(owner):
    pods = [Pod(owner, ordinal, zone) for ordinal, zone in enumerate("abc")]
    pods[0].node.run("touch", "/var/lib/fabriq/found")
    status = ready(pods)
    assert sorted(node["zone"] for node in status["nodes"]) == ["a", "b", "c"]
    cluster, nodes = identities(status)
    bodies = sorted(str(number) for number in range(100))
    pods[1].node.run("fabriq", "queue", "create", "orders")
    pods[1].node.run("fabriq", "push", "orders", *bodies)

    # One pod is evicted.
    pods[1].delete(gracefully=True)
    assert [program.wait() for program in pods[1].programs] == [0, 0]
    pods[1] = Pod(owner, 1, "b")
    assert identities(ready(pods)) == (cluster, nodes)

    # All die. The first loses its volume and returns alone, and then the others return with each other's addresses.
    for pod in pods:
        pod.delete()
    owner.lose_volume(0)
    first = Pod(owner, 0, "a")
    assert waits(first)
    pods = [first, Pod(owner, 1, "b", pods[2].host.address), Pod(owner, 2, "c", pods[1].host.address)]
    ready(pods)
    cluster_now, nodes_now = identities(first.node.healthy())
    assert cluster_now == cluster
    assert nodes_now.pop("fabriq-0") != nodes.pop("fabriq-0")
    assert nodes_now == nodes
    assert sorted(first.node.run("fabriq", "pop", "orders", "--count", "100", "--wait", "60s").split()) == bodies


def test_a_pod_that_waits_stops_when_told_to(owner):
    pod = Pod(owner, 0)
    assert waits(pod)
    pod.delete(gracefully=True)


def test_a_manifest_that_lets_the_first_pod_found_is_caught(owner):
    node = owner.pod["containers"][0]
    node["command"] = ["--found" if word.startswith("--join") else word for word in node["command"]]
    assert not waits(Pod(owner, 0))
