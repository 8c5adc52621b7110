"""Records, group offsets and subscriptions outlast kills, changes of the nodes, a restore and a recovery."""

import http.client
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from calls import Api
from harness import eventually
from nodes import PATIENCE, Cluster, by_way_of, key_of
from retained import Group, Reader, Topic, assert_no_gap, by_key, following, id_of, in_place, jsonl, keyed, take


class AnyNode(Api):
    """Repeats a request at one node after another, until one has an answer."""

    def __init__(self, cluster):
        self.cluster, self.turn = cluster, 0

    def __call__(self, *request, **options):
        def answer():
            self.turn += 1
            node = self.cluster.nodes[self.turn % len(self.cluster.nodes)]
            try:
                answer = Api(node.port, key_of(self.cluster.url), node.host)(*request, **options)
            except (OSError, http.client.HTTPException):
                return None
            return answer if answer.status != 503 else None

        return eventually(answer, f"an answer to {request[:2]}", PATIENCE, every=0.02)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


class Load:
    """Two writers, a reader and a group's reader, each of which notes what it was told."""

    def __init__(self, cluster):
        self.cluster, self.topic = cluster, Topic(AnyNode(cluster), "rides").create(partitions=4)
        self.group = Group(self.topic, "billing")
        self.reader = Reader(self.group, "only")
        self.sent, self.confirmed, self.seen, self.positions, self.committed = [], {}, [], [], {}
        self.steps = [self.push_over_http, self.push_by_command, self.read, self.read_and_commit]
        self.rounds, self.over = dict.fromkeys(self.steps, 0), Event()

    def push(self, writer, send):
        messages = [{"body": uuid.uuid4().hex, "key": f"{writer}{number % 16}"} for number in range(32)]
        for id, message in zip(send(messages), messages, strict=True):
            assert self.confirmed.setdefault(id, message["body"]) == message["body"], "an offset was given twice"
        self.sent.extend(messages)

    def push_over_http(self):
        self.push("http", lambda messages: self.topic.push(*messages, once=uuid.uuid4().hex))

    def push_by_command(self):
        words = "push", self.topic.name, "--jsonl", "--print-ids", "--request-timeout=50s"
        self.push("command", lambda messages: self.cluster.cli.ok(*words, feed=jsonl(messages)).split())

    def read(self):
        page = self.topic.read(positions=self.positions, wait="100ms")
        self.seen.extend(page["records"])
        self.positions = page["positions"]

    def read_and_commit(self):
        stored = self.group.offsets()
        assert all(stored[partition] >= offset for partition, offset in self.committed.items()), "an offset was lost"
        self.reader.read(wait="100ms")
        self.reader.commit()
        self.committed |= {place["partition"]: place["offset"] for place in self.reader.positions}

    def repeat(self, step):
        while not self.over.wait(0.05):
            step()
            self.rounds[step] += 1

    def __enter__(self):
        self.group.reset("earliest")
        self.pool = ThreadPoolExecutor(len(self.steps))
        self.threads = [self.pool.submit(self.repeat, step) for step in self.steps]
        return self

    def goes_on(self):
        before = dict(self.rounds)

        def has_moved():
            assert not any(thread.done() and not thread.result() for thread in self.threads)
            return all(self.rounds[step] > rounds + 1 for step, rounds in before.items())

        eventually(has_moved, "all to go on", PATIENCE)

    def __exit__(self, *_):
        self.over.set()
        self.pool.shutdown()
        for thread in self.threads:
            thread.result()


def test_records_and_offsets_outlast_kills(cluster, tmp_path):
    cluster.plan("--workers=2")
    nodes, api = cluster.launch(2), AnyNode(cluster)
    api.ok("PUT", "/v1/queues/copies")
    load = Load(cluster)
    load.topic.subscribe("copies")
    with following(cluster.cli, tmp_path / "out", "rides", "--request-timeout=50s") as (_, printed):
        with load:
            load.goes_on()
            for node in nodes:
                node.kill()
                if node is nodes[1]:
                    load.topic.set(partitions=6)
                load.goes_on()
                node.start().serving()
            cluster.kill()
            for node in nodes:
                node.start()
            load.goes_on()
        eventually(lambda: len(printed()) >= len(load.sent), "the follower to catch up", PATIENCE)

    records = load.topic.records()
    assert {id_of(record): record["body"] for record in records} == load.confirmed
    eventually(lambda: load.read() or len(load.seen) >= len(records), "the reader to catch up")
    for seen in (load.seen, printed()):
        assert_no_gap(seen)
        assert in_place(seen) == records
    assert {at: offset for at, offset in enumerate(load.group.offsets()) if offset is not None} == load.committed
    assert by_key(take(api, "copies", len(records))) == by_key(load.sent)
    assert api.stats("copies")["pushed"] == len(records)


def test_a_topic_moves_with_the_nodes_and_comes_back_from_a_backup_or_a_survivor(cluster):
    [first], api = cluster.launch(1), AnyNode(cluster)
    topic, sent = Topic(api, "rides").create(partitions=4, retention="1h"), keyed(range(400), keys=40)
    group = Group(topic, "billing")
    api.ok("PUT", "/v1/queues/copies", {"max_messages": 50})
    topic.subscribe("copies")
    topic.push(*sent[:200])
    topic.set(partitions=5)
    topic.push(*sent[200:])
    read = cluster.cli.lines("topic", "read", "rides", "--group=billing", "--count=150", "--json")

    def state():
        return topic.show(), topic.records(), group.show()

    def assert_all_goes_on(node):
        cli = cluster.client(by_way_of(cluster.url, node))
        assert state() == before
        more = keyed(range(400, 440), keys=40)
        topic.push(*more)
        assert in_place(read + cli.lines("topic", "read", "rides", "--group=billing", "--json")) == topic.records()
        api.ok("PATCH", "/v1/queues/copies", {"max_messages": None})
        assert by_key(take(api, "copies", 440)) == by_key(sent + more)
        assert api.stats("copies")["pushed"] == 440
        node.kill()

    before, backup = state(), cluster.directory / "backup"
    cluster.cli.ok("backup", backup)

    # The second node has nothing but what was copied to it.
    second = cluster.plan().start("--join", first.address).serving()
    cluster.cli = cluster.client(by_way_of(cluster.url, first, second))
    cluster.cli.ok("cluster", "remove", first.address, "--yes")
    assert first.process.wait(PATIENCE) == 0
    assert state() == before
    second.kill()

    for command in (["restore", backup], ["recover", "--from", second.directory]):
        node = cluster.successor(*command).start()
        cluster.healthy(node)
        assert_all_goes_on(node)


def test_at_the_disk_reserve_pushes_are_refused_while_groups_and_retention_go_on(cluster):
    [node], api = cluster.launch(1), AnyNode(cluster)
    topic = Topic(api, "rides").create(partitions=1)
    topic.push("a", "b")
    node.stop()
    node.start("--disk-reserve=1000TiB").serving()
    cluster.status_when(node, lambda status: status["nodes"][0]["disk_full"], "the disk to count as full")
    assert "disk" in api.fails(429, "POST", f"{topic.path}/messages", {"body": "c"})
    assert cluster.cli.ok("topic", "read", "rides", "--group=billing") == "a\nb\n"
    assert Group(topic, "billing").offsets() == [2]
    topic.set(retention="1s")
    eventually(lambda: topic.column("start") == [2], "the records to go")
