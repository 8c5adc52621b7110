"""Each client produces and consumes."""

import base64
import random
import time

import pytest

from clients import CLIENTS, Client, record, values
from servers import expected, long
from wire import Error, batch

COMPRESSIONS = ["none", "gzip", "snappy", "lz4", "zstd"]
# The attributes of the first batch of a fetch, whose lowest bits name the compression.
ATTRIBUTES_AT = 22
HOUR_AGO = int(time.time() * 1000) - 3_600_000


def sample(client, label):
    records = [
        record(f"{label} {number} " * 100, f"k{number}", [["a", "1"], ["a", "2"], ["é", "ü"]], partition=0)
        for number in range(3)
    ]
    records += [record(None, "gone", records[0]["headers"], partition=0)]
    records += [record("no key ✓", None, records[0]["headers"], partition=0)]
    # kcat cannot set a time.
    return [each | ({} if client.name == "kcat" else {"time": HOUR_AGO - at}) for at, each in enumerate(records)]


def as_sent(records, sent):
    return [{member: got[member] for member in each} for got, each in zip(records, sent, strict=True)]


def test_records_come_back_as_they_were_sent_in_each_compression(client, server):
    topic, sent = server.topic(), []
    client = client.having(topic=topic)
    for number, compression in enumerate(COMPRESSIONS[:2] if client.name == "kafkajs" else COMPRESSIONS):
        records = sample(client, compression)
        places = client("produce", records=records, compression=compression)
        assert places in (None, [[0, len(sent) + at] for at in range(len(records))])
        with server.connect(server.leaders(topic)[0]) as leader:
            assert leader.fetch(topic, len(sent))[2][ATTRIBUTES_AT] & 7 == number
        sent += records
    read = client.read(len(sent))
    assert as_sent(read, sent) == sent
    assert [each["offset"] for each in read] == list(range(len(sent)))
    assert client.read(2, offset=6) == read[6:8]


def test_each_client_reads_the_others_records_and_picks_the_same_partitions(drivers, server):
    topic, keys = server.topic(3), [f"key-{number}" for number in range(12)]
    clients = [Client(drivers[name], server.members() | {"topic": topic}) for name in CLIENTS]
    for client in clients:
        client("produce", records=[record(client.name, key) for key in keys], compression="gzip")
    total = len(keys) * len(clients)
    members = [client.start("member", group=f"{topic}-{client.name}") for client in clients]
    first, *others = [sorted(each.records(total), key=lambda at: (at["partition"], at["offset"])) for each in members]
    assert others == [first] * len(others)
    assert len({(each["key"], each["partition"]) for each in first}) == len(keys)


@pytest.mark.parametrize("acks", [0, 1])
def test_weaker_acks_are_taken(client, server, acks):
    client = client.having(topic=server.topic())
    client("produce", records=[record("a"), record("b")], acks=acks)
    assert values(client.read(2)) == ["a", "b"]


def test_offsets_are_found_by_time_inside_a_batch(client, drivers, server):
    client = client.having(topic=server.topic())
    records = [record("x" * 100, time=HOUR_AGO + delta) for delta in (10, 30, 20, 40)]
    Client(drivers["franz"], client.members)("produce", records=records, compression="gzip")
    # These two give the end in place of Kafka's -1.
    none = 4 if client.name in ("franz", "kafkajs") else -1
    offsets = {-2: 0, -1: 4, HOUR_AGO: 0, HOUR_AGO + 20: 1, HOUR_AGO + 31: 3, HOUR_AGO + 41: none}
    asked = {time: client.start("offset_at", partition=0, time=time) for time in offsets}
    assert {time: job.result() for time, job in asked.items()} == offsets


@pytest.mark.parametrize("client", ["java", "confluent", "franz", "kcat"], indirect=True)
def test_an_offset_past_the_end_is_out_of_range(client, server):
    topic = server.topic()
    with server.connect(server.leaders(topic)[0]) as leader:
        leader.produce(topic, batch(b"a"))
    assert client.refusal("read", topic=topic, partition=0, offset=5, count=1).error == Error.OFFSET_OUT_OF_RANGE


def assert_produce_gives(error, client, **members):
    if error:
        assert client.refusal("produce", **members).error == error
    else:
        client("produce", **members)


def test_a_batch_has_a_limit(client, server):
    client = client.having(topic=server.topic())
    large = base64.b64encode(random.randbytes(3 << 19)).decode()
    client("produce", records=[record(large[:1_000_000])])
    assert values(client.read(1)) == [large[:1_000_000]]
    assert_produce_gives(expected("a batch of 2 MiB"), client, records=[record(large)])


def test_a_transactional_producer_stops_at_once(client, server, name):
    order = {"topic": server.topic(), "records": [record("a")], "transactional_id": name}
    assert_produce_gives(expected("a transactional producer"), client, **order)


def test_asking_for_a_topic_does_not_create_it(client, name):
    assert client.refusal("describe_topic", topic=name).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert name not in client("list_topics")


@long
def test_many_records_over_many_partitions_keep_their_keys_order(client, server, name):
    client = client.having(topic=server.topic(100))
    records = [record(f"{number:>200}", f"k{number % 1000}") for number in range(20_000)]
    member = client.start("member", group=name)
    client("produce", records=records, compression="gzip")
    read = member.records(len(records))
    assert values(sorted(read, key=lambda each: each["key"])) == values(sorted(records, key=lambda each: each["key"]))
