"""Kafka's clients share topics and groups with fabriq's own."""

import boto3
import pytest

from clients import record, values
from harness import eventually
from retained import bodies, by_key, following, in_place, jsonl, keyed, take
from wire import DELETE_RECORDS, Error, batch


def test_both_kinds_of_producer_reach_both_kinds_of_reader_and_a_queue(client, server, cluster, name):
    cli, api, queue = cluster.cli, cluster.api(), cluster.api().queue()
    cli.ok("topic", "create", name, "--partitions=3")
    cli.ok("topic", "subscribe", name, queue, "--filter=city=oslo")
    client = client.having(topic=server.spread(name, 3))
    native, foreign = (keyed(numbers, headers={"city": "oslo"}) for numbers in (range(16), range(16, 32)))
    cli.ok("push", name, "--jsonl", feed=jsonl(native))
    records = [record(each["body"], each["key"], [["city", "oslo"]]) for each in foreign]
    compression = "gzip" if client.name == "kafkajs" else "zstd"
    client("produce", records=[record("elsewhere", "k0", [["city", "bergen"]]), *records], compression=compression)

    printed = in_place(cli.lines("topic", "read", name, "--json"))
    consumed = in_place(client.start("member", group=name).records(33))
    assert [(each["partition"], each["offset"], each["key"], each["body"], each["headers"]) for each in printed] == [
        (each["partition"], each["offset"], each["key"], each["value"], dict(each["headers"])) for each in consumed
    ]
    assert len({(each["key"], each["partition"]) for each in printed}) == 8
    assert by_key(take(api, queue, 32)) == by_key(native + foreign)


def test_a_group_passes_between_both_kinds_of_reader(client, server, cluster, name):
    cli, topic = cluster.cli, server.topic()
    client, reset = client.having(topic=topic, group=name), ("group", "reset", name, "--topic", topic, "--to=earliest")
    cli.ok("push", topic, "a", "b")
    assert cli.ok("topic", "read", topic, "--group", name, "--count=1") == "a\n"

    member = client.start("member")
    assert values(member.records(1)) == ["b"]
    assert [each["readers"] for each in cli.lines("group", "list", "--json") if each["name"] == name] == [1]
    assert name in cli.fails(*reset)
    assert name in cli.fails("topic", "read", topic, "--group", name)
    member.stop()

    eventually(lambda: cli.lines("group", "show", name, "--json")[0]["readers"] == 0, "the member to leave")
    assert cli.lines("group", "show", name, "--json")[0]["lag"] == 0
    cli.ok("push", topic, "c")
    assert cli.ok("topic", "read", topic, "--group", name) == "c\n"
    cli.ok(*reset)
    assert values(client.start("member").records(3)) == ["a", "b", "c"]


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_consumer_cannot_join_native_readers(client, server, cluster, name, tmp_path):
    topic = server.topic()
    cluster.cli.ok("push", topic, "a")
    with following(cluster.cli, tmp_path / "out", topic, "--group", name) as (_, printed):
        eventually(printed, "the reader to begin")
        assert "protocols are incompatible" in client.refusal("member", topic=topic, group=name).text


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_only_retained_topics_are_shown(client, cluster):
    api = cluster.api()
    hidden, shown = [api.queue(), api.topic()], api.topic(partitions=1)
    eventually(lambda: shown in client("list_topics"), "the topic to be listed")
    assert not set(hidden) & set(client("list_topics"))
    for name in hidden:
        assert client.refusal("describe_topic", topic=name).error == Error.UNKNOWN_TOPIC_OR_PARTITION
        assert client.refusal("delete_topic", topic=name).error == Error.UNKNOWN_TOPIC_OR_PARTITION
        assert client.refusal("create_topic", topic=name, partitions=1).error == Error.TOPIC_ALREADY_EXISTS


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_an_sqs_worker_gets_a_kafka_producers_record(client, server, cluster):
    topic, queue, (user, secret) = server.topic(), cluster.api().queue(), server.key.split(":")
    cluster.cli.ok("topic", "subscribe", topic, queue)
    client("produce", topic=topic, records=[record("started", "ride-17")], compression="lz4")
    session = boto3.Session(user, secret, region_name="us-east-1")
    sqs = session.client("sqs", endpoint_url=f"http://{server.addresses[0]}")
    [message] = sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=20)["Messages"]
    assert message["Body"] == "started"


def test_a_queue_gets_nulls_and_keys_that_are_not_text(server, cluster):
    api, topic = cluster.api(), server.topic()
    cluster.cli.ok("topic", "subscribe", topic, queue := api.queue())
    with server.connect() as connection:
        for key in (b"\xff\0", b"k" * 513, b""):
            assert connection.produce(topic, batch(None, b"b", key=key, headers=[(b"name", None)]))[0] == Error.NONE
    assert list(by_key(take(api, queue, 6)).values()) == [["", "b"]] * 3
    assert bodies(cluster.cli.lines("topic", "read", topic, "--json")) == ["", "b"] * 3


def test_a_queue_that_is_behind_keeps_its_records_and_holds_the_producer_up(server, cluster):
    api, sent = cluster.api(), []
    topic, queue = server.spread(api.topic(partitions=1, max_bytes=10_000), 1), api.queue(max_messages=1)
    cluster.cli.ok("topic", "subscribe", topic, queue)
    with server.connect() as connection:

        def is_full():
            error, _ = connection.produce(topic, batch((value := f"{len(sent):2000}").encode(), key=b"k"))
            assert error in (Error.NONE, Error.NOT_ENOUGH_REPLICAS)
            return error or sent.append(value)

        eventually(is_full, "the topic to fill", every=0.01)
        connection(DELETE_RECORDS, [(topic, [(0, -1)])], 10_000)
    api.ok("PATCH", f"queues/{queue}", {"max_messages": None})
    assert bodies(take(api, queue, len(sent))) == sent
