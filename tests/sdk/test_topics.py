"""Each SDK's calls on retained topics, on a healthy cluster."""

import itertools
import time
from urllib.parse import quote

from api import unique
from exactness import assert_exact, numbered
from harness import eventually
from scenarios import scenario

KEYS = 6


def moment():
    """A time, as the drivers take it, between all that has been stored and all that will be."""
    first = time.time_ns() // 10**6
    eventually(lambda: time.time_ns() // 10**6 > first + 3, "the clock to move", every=0.002)
    return str(first + 2)


def place(record):
    partition, offset, _ = map(int, record["id"].split("-"))
    return partition, offset


def assert_read(reader, stored):
    """It has ended after exactly these records, each partition's in order. Returns its last positions."""
    positions = reader.result()["positions"]
    assert sorted(reader.printed("body"), key=lambda record: place(record)[0]) == sorted(stored, key=place)
    return positions


@scenario
def test_a_topic_is_made_and_replayed_to_a_late_subscriber(sdk):
    topic, queue = unique(), sdk.api.queue()
    shown = sdk.run("topic", queue, name=topic, **{"from": "earliest"})[-1]
    assert shown == {"partitions": 3, "max_bytes": 2**30, "records": 1}
    assert sdk.api.ok("GET", f"topics/{topic}")["retention"] == "1h"
    sdk.api.push(topic, {"body": "late"})
    sdk.api.reaches(queue, pushed=2)
    assert sdk.api.bodies(queue) == ["early", "late"]


@scenario
def test_a_reader_begins_and_ends_where_those_points_were_when_it_opened(sdk):
    topic = sdk.api.topic(partitions=3)
    numbers = itertools.count()

    def append():
        return sdk.api.append(topic, numbered(itertools.islice(numbers, 30), KEYS))

    def start(since=None, **options):
        return sdk.start("read", name=topic, **({"from": since} if since else {}), **options)

    first, since, second, until, third = append(), moment(), append(), moment(), append()
    ends = sdk.api.ends(topic)
    partition, offset = place(second[0])
    whole = start(to="latest", max=7, then="hold")
    tail = start("latest", then="hold")
    span = start(since, to=until, key="k1")
    rest = start(to="latest", partitions=[partition], offsets=[[partition, offset]], then="hold")
    for reader in (whole, tail, rest):
        reader.prints("opened")
    sdk.api.ok("PATCH", f"topics/{topic}", {"partitions": 8})
    fourth = append()

    assert assert_read(whole.go_on(), first + second + third)[: len(ends)] == ends
    assert_read(span, [record for record in second if record["key"] == "k1"])
    in_partition = [record for record in second + third if place(record)[0] == partition]
    assert assert_read(rest.go_on(), in_partition) == [ends[partition]]
    tail.go_on().prints("body", len(fourth))
    assert_exact(tail.printed("body"), fourth)


@scenario
def test_a_group_goes_on_from_its_offsets_until_it_is_reset(sdk):
    topic, group = sdk.api.topic(partitions=3), f"{unique()}/é ?"
    path = f"groups/{quote(group, safe='')}"
    early = sdk.api.append(topic, numbered(range(40), KEYS))
    reader = sdk.start("read", name=topic, group=group, to="latest", max=9, then="hold")
    reader.prints("opened")
    late = sdk.api.append(topic, numbered(range(40, 60), KEYS))
    assert_read(reader.go_on(), early)
    assert sdk.api.ok("GET", path).items() >= {"lag": 20, "readers": 0}.items()

    assert assert_read(sdk.start("read", name=topic, group=group, to="latest"), late) == sdk.api.ends(topic)
    assert sdk.run("group", name=topic, group=group, to="earliest") == [{"lags": [0, 60]}]
    assert sdk.api.refuses("GET", path) == "not_found"


@scenario
def test_an_offset_that_is_not_in_its_partition_is_out_of_range(sdk):
    reader = sdk.start("read", name=sdk.api.topic(partitions=1), offsets=[[0, 5]])
    assert reader.failure() == ("out_of_range", "failed")
