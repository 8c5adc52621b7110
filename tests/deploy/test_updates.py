"""An update of the StatefulSet never takes the majority."""

import pytest

from controller import Controller
from pods import NodePod, manifests
from support import eventually


@pytest.fixture
def controller(kubernetes):
    return Controller(kubernetes)


def test_kubernetes_restarts_no_node_by_itself_and_evicts_one_at_most():
    found = manifests()
    assert found["StatefulSet", "fabriq"]["spec"].get("updateStrategy") == {"type": "OnDelete"}
    budget = found["PodDisruptionBudget", "fabriq"]["spec"]
    assert (budget["maxUnavailable"], budget["unhealthyPodEvictionPolicy"]) == (1, "IfHealthyBudget")


def test_each_pod_is_replaced_once_and_only_while_the_cluster_is_healthy(controller):
    controller.pods[0].program.run("fabriq", "queue", "create", "orders")
    controller.pods[0].program.run("fabriq", "push", "orders", "paid")
    controller.update(FABRIQ_MAX_LOG="256MiB")
    for _ in range(2):
        status, output = controller.roll()
        assert status == 0, output
        assert controller.evictions == [(2, True), (1, True), (0, True)]
    assert controller.pods[0].program.run("fabriq", "pop", "orders", "--wait", "60s") == "paid\n"


def test_no_pod_stops_while_a_ready_one_still_lacks_its_copies(kubernetes):
    kubernetes.pod["containers"][0]["command"] += ["--shards=1", "--snapshot-rate=64KiB"]
    controller = Controller(kubernetes)
    first = controller.pods[0].program
    first.run("fabriq", "queue", "create", "orders")
    # At that rate, these take over two minutes to send.
    for _ in range(10):
        first.run("sh", "-c", "head -c 900000 /dev/urandom | fabriq push orders --file -")
    controller.pods[1].delete()
    kubernetes.lose_volume(1)
    controller.pods[1] = NodePod(kubernetes, 1, "b")
    eventually(lambda: all(map(controller.is_ready, range(3))), "ready pods")

    controller.update(FABRIQ_MAX_LOG="256MiB")
    status, output = controller.roll(patience=5)
    assert (status, controller.evictions) == (1, [])
    assert "gave up after 5 s: the cluster is not healthy: " in output


def test_a_bad_update_stops_at_one_pod_and_can_be_undone(controller):
    controller.update(FABRIQ_MAX_LOG="much")
    status, output = controller.roll(patience=8)
    assert (status, controller.evictions) == (1, [(2, True)])
    assert "gave up after 8 s: 2 of 3 pods are ready" in output
    controller.pods[0].program.run("fabriq", "queue", "create", "orders")

    controller.update(FABRIQ_MAX_LOG="256MiB")
    status, output = controller.roll()
    assert status == 0, output
    assert controller.evictions[1:] == [(2, False), (1, True), (0, True)]
