"""While nodes are killed and frozen, each client's idempotent producer and group lose, repeat and reorder nothing."""

import itertools
import signal

import pytest

from api import unique
from clients import CLIENTS, PATIENCE, Client
from harness import eventually
from ledger import faults, triple
from servers import IS_LONG

PARTITIONS, ROUND, PAUSE_MS = 3, 5, 50
long = pytest.mark.skipif(not IS_LONG, reason="it is part of `run long`")


class Flow:
    """One client's producer and two members of a group, on a topic of their own."""

    def __init__(self, driver, server, group):
        self.name, self.topic, self.group = driver.name, server.topic(PARTITIONS), group
        client = Client(driver, server.members() | {"topic": self.topic, "timeout_ms": 2000})
        self.members = [client.start("member", group=group, session_ms=6000) for _ in range(2)]
        self.producer = client.start("stream", count=ROUND, time=PAUSE_MS)

    def consumed(self):
        told = sorted(
            pair for member in self.members for pair in zip(member.turns, member.told["record"], strict=False)
        )
        return [triple(record) for _, record in told]

    def confirmed(self):
        return self.producer.told["confirmed"]


class Load:
    def __init__(self, cluster, server, drivers, coordinator):
        self.cluster, self.server = cluster, server
        names = (unique() for _ in itertools.count())
        groups = (name for name in names if server.coordinator(name) == coordinator.address)
        self.flows = [Flow(drivers[name], server, next(groups)) for name in CLIENTS]
        for flow in self.flows:
            for member in flow.members:
                member.until(lambda member=member: member.held, "partitions")
        self.goes_on()

    def goes_on(self):
        """Waits until each group has read, in each partition, a record that was sent from now on."""
        marks = {flow: len(flow.confirmed()) for flow in self.flows}
        for flow, mark in marks.items():

            def has_moved(flow=flow, mark=mark):
                fresh = {(partition, offset) for partition, offset, _ in flow.confirmed()[mark + ROUND :]}
                return len({partition for partition, offset, _ in flow.consumed() if (partition, offset) in fresh})

            flow.producer.until(lambda: has_moved() == PARTITIONS, "records that its group reads")

    def check(self):
        for flow in self.flows:
            flow.producer.interrupt()
        found = {}
        for flow in self.flows:
            sent = flow.producer.result()
            stored = self.cluster.cli.lines("topic", "read", flow.topic, "--json")
            stored = [(record["partition"], record["offset"], record["body"]) for record in stored]

            def has_committed(flow=flow, stored=stored):
                return self.server.committed(flow.group) == len(stored)

            eventually(has_committed, f"{flow.name}'s group to commit all", PATIENCE)
            found[flow.name] = faults(sent, flow.confirmed(), stored, flow.consumed())
        assert found == {name: {} for name in CLIENTS}


@pytest.fixture
def load(cluster, server, drivers):
    """The first node coordinates all the groups, and leads a partition of each topic."""
    cluster.mend()
    cluster.settled()
    yield Load(cluster, server, drivers, cluster.nodes[0])
    cluster.mend()


def kill(node):
    node.kill()


def freeze(node):
    node.process.send_signal(signal.SIGSTOP)


def survive(load, harm, node):
    harm(node)
    load.goes_on()
    load.cluster.mend()
    load.cluster.settled()
    load.goes_on()


def test_the_coordinator_is_killed_and_then_frozen(load, cluster):
    survive(load, kill, cluster.nodes[0])
    [coordinator] = [node for node in cluster.nodes if node.address == load.server.coordinator(load.flows[0].group)]
    survive(load, freeze, coordinator)
    load.check()


@long
@pytest.mark.parametrize("harm", [kill, freeze])
def test_each_node_in_turn(load, cluster, harm):
    for node in cluster.nodes * 2:
        survive(load, harm, node)
    load.check()


@long
def test_all_nodes_are_killed_at_once(load, cluster):
    for _ in range(3):
        cluster.kill()
        for node in cluster.nodes:
            node.start()
        cluster.healthy(*cluster.nodes)
        load.goes_on()
    load.check()
