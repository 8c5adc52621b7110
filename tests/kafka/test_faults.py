"""While nodes are killed and frozen, each client's idempotent producer and group lose, repeat and reorder nothing."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from api import unique
from clients import CLIENTS, PATIENCE, Client
from harness import eventually
from ledger import faults, triple
from nodes import key_of
from servers import Server, long
from wire import METADATA, Closed, Connection, Error, Member, batch

PARTITIONS, ROUND, PAUSE_MS = 3, 5, 50


def group_at(server, node):
    """A new name for a group that this node coordinates."""
    return eventually(lambda: server.coordinator(name := unique()) == node.address and name, "a name", every=0)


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
        self.flows = [Flow(drivers[name], server, group_at(server, coordinator)) for name in CLIENTS]
        for flow in self.flows:
            for member in flow.members:
                member.until(lambda member=member: member.held, "partitions")
        self.goes_on()

    def goes_on(self, but=None):
        """Waits until each group has read, in each partition, a record that is confirmed from now on."""
        marks = {flow: len(flow.confirmed()) for flow in self.flows if flow.name != but}
        for flow, mark in marks.items():

            def has_moved(flow=flow, mark=mark):
                for member in flow.members:
                    assert not member.over.is_set(), f"{member} has ended with {member.result()}"
                fresh = {each[:2] for each in map(tuple, flow.confirmed()[mark + ROUND :])}
                return len({each[0] for each in flow.consumed() if each[:2] in fresh}) == PARTITIONS

            flow.producer.until(has_moved, "records that its group reads", every=0.2)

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
    # After a time-out, kafkajs asks the same node again and fetches no metadata. It goes on after the thaw.
    load.goes_on(but="kafkajs" if harm is freeze else None)
    load.cluster.mend()
    load.cluster.settled()
    load.goes_on()


def test_a_producers_batches_and_a_groups_members_outlast_their_node(cluster, server):
    """A retry meets a lost node only by chance in the other tests."""
    topic, first = server.topic(), batch(b"a", b"b", producer=(1, 0, 0))
    [node] = [node for node in cluster.nodes if [node.address] == server.leaders(topic)]
    group = group_at(server, node)
    with server.connect(node.address) as connection:
        member = Member(connection, group, topic, "static")
        assert (member.join(), member.sync((member.id, b"all"))[0], member.commit(1)) == (Error.NONE,) * 3
        assert connection.produce(topic, first) == (Error.NONE, 0)
    node.kill()
    rest = Server([address for address in server.addresses if address != node.address], server.key)

    def is_heard():
        if (address := rest.coordinator(group)) != node.address:
            with rest.connect(address) as member.connection:
                return member.heartbeat() == Error.NONE

    eventually(is_heard, "the member to be heard in its old generation", PATIENCE)
    assert rest.committed(group) == 1
    with rest.connect() as connection:
        assert connection.produce(topic, first) == (Error.NONE, 0)
        assert connection.produce(topic, batch(b"c", producer=(1, 0, 2))) == (Error.NONE, 2)
    cluster.mend()


def first_metadata(node, key, topic):
    """The error and the number of partitions in the first answer of a node that is starting."""

    def answer():
        with contextlib.suppress(OSError, Closed), Connection(node.address, key) as connection:
            [(error, _, _, partitions)] = connection(METADATA, [topic], 0)[-1]
            return error != Error.LEADER_NOT_AVAILABLE and (error, len(partitions))

    return eventually(answer, "an answer", PATIENCE, every=0.002)


@pytest.mark.parametrize("are_all_killed", [False, True])
def test_a_node_that_has_just_returned_denies_no_topic_and_no_key(cluster, server, are_all_killed):
    """Clients take either denial as final."""
    cluster.mend()
    first, _, last = cluster.nodes
    if not are_all_killed:
        last.kill()
    topic, key = unique(), key_of(cluster.cli.ok("key", "create", unique(), "--push=*"))
    cluster.cli.ok("topic", "create", topic, "--partitions=2")
    if are_all_killed:
        cluster.kill()
        first.start()
    last.start()
    try:
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda each: first_metadata(last, each, topic), [server.key, key]))
    finally:
        cluster.mend()
    assert answers == [(Error.NONE, 2)] * 2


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
