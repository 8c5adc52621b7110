"""Each SDK while nodes and workers are killed or frozen."""

import itertools
import signal

from api import unique
from exactness import assert_exact, numbered
from nodes import by_way_of
from scenarios import scenario

KEYS = 6


class Stream:
    """Keyed pushes and their consumption. They have no end, so that a fault always falls amid them."""

    def __init__(self, sdk, url):
        self.queue = sdk.api.queue()
        self.pusher = sdk.start("push", self.queue, url, count=100_000, keys=KEYS, pace=10)
        self.consumer = sdk.start("drain", self.queue, url, count=100_000)

    def flows(self, api):
        """Waits until each key has delivered a message that was stored after this call began."""
        stored = api.stats(self.queue)["pushed"]

        def is_past():
            assert self.pusher.process.poll() is None, str(self.pusher)
            return len({line["key"] for line in self.consumer.printed("body") if int(line["body"]) >= stored}) == KEYS

        self.consumer.until(is_past, f"the messages from {stored} on")

    def assert_exact(self, api):
        self.pusher.kill()

        def is_drained():
            pushed, acked = api.counts(self.queue, "pushed", "acked")
            return pushed == acked <= len(self.consumer.lines)

        self.consumer.until(is_drained, "the last acks")
        received = self.consumer.printed("body")
        # The kill may have caught some keys ahead of others.
        ends = {message["key"]: int(message["body"]) for message in received}
        sent = numbered(range(max(ends.values()) + 1), KEYS)
        assert_exact(received, [message for message in sent if int(message["body"]) <= ends[message["key"]]])
        assert {message["attempt"] for message in received} == {1}


@scenario
def test_each_node_is_killed_in_turn(sdk):
    stream = Stream(sdk, sdk.url)
    stream.flows(sdk.api)
    for number, node in enumerate(sdk.cluster.nodes):
        sdk.together(node.kill)
        stream.flows(sdk.cluster.api(number - 1))
        sdk.together(sdk.cluster.mend)
    stream.flows(sdk.api)
    stream.assert_exact(sdk.api)


@scenario
def test_a_client_outlives_the_only_node_in_its_url(sdk):
    node = sdk.cluster.nodes[1]
    stream = Stream(sdk, by_way_of(sdk.url, node))
    stream.flows(sdk.api)
    sdk.together(node.kill)
    stream.flows(sdk.api)
    stream.assert_exact(sdk.api)


@scenario
def test_a_clients_node_freezes_and_thaws(sdk):
    node = sdk.cluster.nodes[2]
    url, queue = by_way_of(sdk.url, node), sdk.api.queue(lease=15)
    sdk.api.push(queue, {"body": "held"})
    stream = Stream(sdk, url)
    holder = sdk.start("pop", queue, url, wait=30, then="hold")
    held = holder.prints("id")["id"]
    stream.flows(sdk.api)

    def lease_end():
        message = sdk.api.ok("GET", f"queues/{queue}/messages/{held}")
        assert message["state"] == "leased", "the lease ran out"
        return message["holder"]["until"]

    sdk.together(lambda: node.process.send_signal(signal.SIGSTOP))
    before = lease_end()
    stream.flows(sdk.api)
    holder.until(lambda: lease_end() > before, "a renewal")

    # The node now finds the requests that were left with it.
    sdk.together(sdk.cluster.mend)
    assert holder.go_on().result() == {"settled": True}
    stream.flows(sdk.api)
    stream.assert_exact(sdk.api)


@scenario
def test_a_pipeline_has_exact_results_though_workers_and_a_node_are_killed(sdk):
    queues = [*(sdk.api.queue(lease=3, backoff=0) for _ in "abc"), sdk.api.queue()]
    keys, wave = 12, 24

    def start(stage):
        queue, to = queues[stage : stage + 2]
        return sdk.start("work", queue, concurrency=4, grace=20, sleep=0.2, to=to, suffix="abc"[stage])

    first_workers = [start(stage) for stage in range(3)]
    sdk.api.push(queues[0], *numbered(range(wave), keys))
    workers = []
    for stage, worker in enumerate(first_workers):
        worker.prints("started", 6)
        worker.kill()
        workers.append(start(stage))

    sdk.together(lambda: None)
    sdk.api.push(queues[0], *numbered(range(wave, 2 * wave), keys))
    sdk.together(sdk.cluster.nodes[1].kill)
    assert sdk.api.stats(queues[3])["pushed"] < 2 * wave, "the work was over before the node was killed"

    sdk.api.reaches(queues[3], pushed=2 * wave)
    for worker in workers:
        assert worker.stop()["failed"] == 0
    assert_exact(sdk.api.drain(queues[3]), numbered(range(2 * wave), keys, suffix="abc"))
    for queue in queues:
        assert sdk.api.counts(queue, "pushed", "acked") == (2 * wave, 2 * wave)
    tasks = itertools.chain.from_iterable(worker.printed("started") for worker in workers)
    assert any(task["attempt"] > 1 for task in tasks), "no worker was killed amid a task"


@scenario
def test_a_group_misses_no_record_though_its_reader_and_a_node_are_killed(sdk):
    topic, group, node = sdk.api.topic(partitions=3), unique(), sdk.cluster.nodes[1]
    sent = []

    def append(count):
        sent.extend(sdk.api.append(topic, numbered(range(len(sent), len(sent) + count), KEYS)))

    def start(**options):
        return sdk.start("read", url=by_way_of(sdk.url, node), name=topic, group=group, **options)

    append(1000)
    first = start(max=1, absence=1)
    first.prints("committed", 3)
    first.kill()
    committed = first.printed("body")[: sum(line["committed"] for line in first.printed("committed"))]
    assert len(committed) < len(sent), "the reader had finished before it was killed"

    second = start(max=100)
    second.prints("committed")
    sdk.together(node.kill)
    append(60)
    second.until(lambda: sdk.api.ok("GET", f"groups/{group}")["lag"] == 0, "the last commit", every=0.1)
    second.kill()

    # Only what the first had not been told was committed may come twice.
    resumed = second.printed("body")
    assert not [record for record in committed if record in resumed]
    assert_exact([record for record in first.printed("body") if record not in resumed] + resumed, sent)
