"""A queue that subscribes to a retained topic gets each record once and in its key's order, from any point on."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import boto3

from harness import eventually
from retained import Topic, bodies, by_key, jsonl, keyed, take


@contextmanager
def traffic(topic, sent):
    """Pushes keyed messages until the block ends, and adds them to `sent`. Yields a function that awaits some more."""
    over = Event()

    def push():
        while not over.wait(0.005):
            messages = keyed(range(len(sent), len(sent) + 16), keys=16)
            topic.push(*messages)
            sent.extend(messages)

    def await_more():
        wanted = len(sent) + 48
        eventually(lambda: pushing.done() or len(sent) >= wanted, "more pushes", every=0.01)

    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(push)
        try:
            yield await_more
        finally:
            over.set()
        pushing.result()


def assert_gets(api, queue, wanted):
    assert by_key(take(api, queue, len(wanted))) == by_key(wanted)
    assert api.stats(queue)["pushed"] == len(wanted)


def test_a_subscription_begins_now_or_in_the_past_with_its_filter(cli, api, name, retained):
    def batch(first):
        return [keyed([number], headers={"odd": str(number % 2)})[0] for number in range(first, first + 16)]

    old, recent, new = batch(0), batch(16), batch(32)
    retained.push(*old)
    time = retained.push_later(*recent)
    cases = {
        "now": ([], new),
        "all": (["--from=earliest"], old + recent + new),
        "since": (["--from", time], recent + new),
        "odd": (["--from", time, "--filter", "odd=1"], (recent + new)[1::2]),
    }
    for case, (flags, _) in cases.items():
        api.ok("PUT", f"/v1/queues/{name}-{case}")
        for _ in range(2):
            cli.ok("topic", "subscribe", retained.name, f"{name}-{case}", *flags)
    retained.push(*new)
    for case, (_, wanted) in cases.items():
        assert_gets(api, f"{name}-{case}", wanted)


def test_a_second_replay_takes_a_new_subscription(cli, api, queue, retained):
    assert "future" in cli.fails("topic", "subscribe", retained.name, queue, "--from=2999-01-01T00:00Z")
    retained.subscribe(queue)
    retained.push("a")
    take(api, queue, 1)
    assert "unsubscribe" in cli.fails("topic", "subscribe", retained.name, queue, "--from=earliest")
    cli.ok("topic", "unsubscribe", retained.name, queue)
    retained.push("b")
    retained.subscribe(queue, "earliest")
    assert sorted(bodies(take(api, queue, 2))) == ["a", "b"]
    assert api.stats(queue)["pushed"] == 3


def test_a_replay_runs_into_live_traffic_with_no_seam(api, queue, retained):
    sent = []
    with traffic(retained, sent) as await_more:
        await_more()
        retained.subscribe(queue, "earliest")
        eventually(lambda: api.stats(queue)["pushed"], "the replay to begin")
        await_more()
    assert_gets(api, queue, sent)


def test_keys_keep_their_order_when_partitions_are_added(api, name, queue):
    topic, sent, late = Topic(api, f"{name}-topic").create(partitions=1), [], f"{name}-late"
    topic.subscribe(queue)
    with traffic(topic, sent) as await_more:
        for partitions in (3, 8):
            await_more()
            topic.set(partitions=partitions)
        await_more()
    assert len({(record["key"], record["partition"]) for record in topic.records()}) > 16
    # A queue with little room takes the old partition's records bit by bit, while the new ones could be ahead.
    api.ok("PUT", f"/v1/queues/{late}", {"max_messages": 64})
    topic.subscribe(late, "earliest")
    for each in (queue, late):
        assert_gets(api, each, sent)


def test_a_workers_outputs_keep_their_order_when_partitions_are_added(api, name, queue):
    topic, inputs = Topic(api, f"{name}-topic").create(partitions=1), f"{name}-inputs"
    topic.subscribe(queue)
    api.ok("PUT", f"/v1/queues/{inputs}", {})
    sent = []
    with ThreadPoolExecutor() as pool:
        growing = pool.submit(lambda: [topic.set(partitions=partitions) for partitions in range(2, 12)])
        while not growing.done() or not sent:
            api.push(inputs, {"body": "task", "key": "one"})
            [task] = api.pop(inputs)
            outputs = keyed(range(len(sent), len(sent) + 16), keys=16, to=topic.name)
            api.ok("POST", f"/v1/queues/{inputs}/ack-and-push", {"receipt": task["receipt"], "outputs": outputs})
            sent += outputs
        growing.result()
    assert_gets(api, queue, sent)


def test_a_topic_is_given_a_retention_amid_pushes(cli, api, name, queue):
    topic, sent = Topic(api, f"{name}-topic"), []
    cli.ok("topic", "create", topic.name)
    topic.subscribe(queue)
    with traffic(topic, sent) as await_more:
        await_more()
        before = len(sent)
        cli.ok("topic", "set", topic.name, "--retention=1h")
        after = len(sent) + 16
        await_more()
    assert_gets(api, queue, sent)
    kept = {int(body) for body in bodies(topic.records())}
    assert set(range(after, len(sent))) <= kept <= set(range(before, len(sent)))


def test_a_running_push_keeps_its_keys_order_through_every_change(cli, api, name, queue):
    topic, sent = Topic(api, f"{name}-topic"), []
    cli.ok("topic", "create", topic.name)
    topic.subscribe(queue)
    with cli.start("push", topic.name, "--jsonl", stdin=subprocess.PIPE, text=True) as pusher:
        for partitions in (2, 5, 11):
            messages = keyed(range(len(sent), len(sent) + 320), keys=32)
            print(jsonl(messages), end="", file=pusher.stdin, flush=True)
            eventually(lambda: api.stats(queue)["pushed"] > len(sent), "some to arrive", every=0.005)
            sent.extend(messages)
            topic.set(partitions=partitions)
    assert pusher.returncode == 0
    assert_gets(api, queue, sent)


def test_a_copy_has_the_attributes_and_the_life_of_any_message(api, queue, retained):
    dead = f"{queue}-dead"
    api.ok("PUT", f"/v1/queues/{dead}")
    api.ok("PATCH", f"/v1/queues/{queue}", {"max_attempts": 1, "dead_letter": dead})
    message = {"body": "now", "key": "k", "priority": 7, "tenant": "acme", "headers": {"region": "eu"}}
    retained.push(message, {"body": "later", "delay": "1h"})
    assert sorted(bodies(retained.records())) == ["later", "now"]
    retained.subscribe(queue, "earliest")
    eventually(lambda: api.stats(queue)["pushed"] == 2, "both copies")
    [copy] = api.pop(queue, max=2)
    assert {member: copy[member] for member in message} == message
    api.settle(queue, "nack", copy)
    assert take(api, dead, 1)[0]["id"] == copy["id"]
    assert len(retained.records()) == 2


def test_an_sqs_consumer_gets_a_replay(dev, name, retained):
    keys = {"aws_access_key_id": dev.access_key, "aws_secret_access_key": dev.secret_key}
    sqs = boto3.client("sqs", endpoint_url=f"http://127.0.0.1:{dev.port}", region_name="us-east-1", **keys)
    url = sqs.create_queue(QueueName=f"{name}.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    retained.push(*keyed(range(12), keys=3))
    retained.subscribe(f"{name}.fifo", "earliest")
    retained.push(*keyed(range(12, 24), keys=3))
    got = []

    def has_all():
        asked = {"MaxNumberOfMessages": 10, "WaitTimeSeconds": 1, "MessageSystemAttributeNames": ["All"]}
        for each in sqs.receive_message(QueueUrl=url, **asked).get("Messages", []):
            got.append({"id": each["MessageId"], "key": each["Attributes"]["MessageGroupId"], "body": each["Body"]})
            sqs.delete_message(QueueUrl=url, ReceiptHandle=each["ReceiptHandle"])
        return len(got) >= 24

    eventually(has_all, "the replay")
    assert by_key(got) == by_key(keyed(range(24), keys=3))
    assert len({each["id"] for each in got}) == 24


def test_retention_waits_for_a_full_queue_and_the_topic_then_refuses_pushes(cli, api, name, queue):
    api.ok("PATCH", f"/v1/queues/{queue}", {"max_messages": 5})
    topic, sent = Topic(api, f"{name}-topic").create(partitions=1, max_bytes=10_000, retention="1s"), []
    topic.subscribe(queue)

    def is_refused():
        message = {"body": f"{len(sent):01000}", "key": "k"}
        answer = api("POST", f"{topic.path}/messages", message)
        assert answer.status in (200, 429), answer
        sent.extend([message] * (answer.status == 200))
        return answer.status == 429

    eventually(is_refused, "the topic to fill up", every=0.02)
    assert f"queue `{queue}`" in cli.fails("push", topic.name, "refused")

    api.ok("PUT", f"/v1/queues/{name}-tasks")
    api.push(f"{name}-tasks", {"body": "task"})
    [task] = api.pop(f"{name}-tasks")
    sent.append({"to": topic.name, "body": "an output", "key": "k"})
    api.ok("POST", f"/v1/queues/{name}-tasks/ack-and-push", {"receipt": task["receipt"], "outputs": sent[-1:]})

    schedule = {"cron": "* * * * * *", "to": topic.name, "body": "tick", "key": "k"}
    api.ok("PUT", f"/v1/schedules/{name}", schedule)
    eventually(lambda: topic.column("end") > [len(sent)], "a tick")
    api.ok("DELETE", f"/v1/schedules/{name}")

    clock = Topic(api, f"{name}-clock").create(partitions=1, retention="1s")
    clock.push("as old as the youngest")
    eventually(lambda: clock.column("start") == [1], "the retention to pass")
    sent += [schedule] * (topic.column("end")[0] - len(sent))
    assert bodies(topic.records()) == bodies(sent[api.stats(queue)["pushed"] :])
    api.ok("PATCH", f"/v1/queues/{queue}", {"max_messages": None})
    assert_gets(api, queue, sent)
    eventually(lambda: topic.records() == [], "the records to go")
    topic.push("taken")
