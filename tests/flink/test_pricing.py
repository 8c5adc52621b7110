"""The pricing job reads the past and then the present, while a node and the job itself are killed."""

import json
import random
import time
from contextlib import suppress
from datetime import datetime, timezone

import pytest

from batch import COUNT_MAX, Event, differences, geohash, minute_of, prices_of
from calls import key_of
from harness import eventually
from job import Job
from nodes import PATIENCE, Cluster
from retained import jsonl

KINDS = ("drivers", "requests")
MINUTE, HOUR = 60, 3600


def crowd(start, end, count=600):
    """Events between these seconds, in order. Some drivers and requests are seen twice in a cell and minute."""
    rng = random.Random(round(end - start))

    def event(second):
        kind, people = rng.choice([("drivers", 100), ("requests", 1000), ("requests", 1000)])
        place = rng.uniform(-122.43, -122.40), rng.uniform(37.76, 37.78)
        return Event(kind, str(rng.randrange(people)), *place, second)

    return [event(start + (end - start) * number / count) for number in range(count)]


def body_of(event):
    when = datetime.fromtimestamp(event.second, timezone.utc).isoformat()
    return {"id": event.id, "lon": event.lon, "lat": event.lat, "time": when}


class City:
    """Pushes events with fabriq's own client, and keeps the prices that the queue `prices` delivers."""

    def __init__(self, cluster):
        self.cli, self.events, self.delivered = cluster.cli, [], []
        for name in (*KINDS, "prices"):
            self.cli.ok("topic", "create", f"pricing.{name}", "--retention=7d", "--partitions=4")
        self.cli.ok("queue", "create", "prices")
        self.cli.ok("topic", "subscribe", "pricing.prices", "prices")
        self.node, self.key = cluster.nodes[-1], key_of(cluster.url)

    def push(self, events):
        self.events += events
        for kind in KINDS:
            messages = [{"key": event.id, "body": body_of(event)} for event in events if event.kind == kind]
            self.cli.ok("push", f"pricing.{kind}", "--jsonl", feed=jsonl(messages))

    def push_bad(self, bodies):
        self.cli.ok("push", "pricing.requests", "--jsonl", feed=jsonl({"body": body} for body in bodies))

    def ask(self, method, path, body=None):
        """The JSON of the answer. It is empty if the request fails, as it may while a leader is elected."""
        answer = self.node.call(method, path, self.key, body)
        return answer.json() if answer.status == 200 else {}

    def consume(self):
        pop = {"max": 1000, "prefetch": True, "lease": "2s"}
        while messages := self.ask("POST", "/v1/queues/prices/pop", pop).get("messages"):
            self.ask("POST", "/v1/queues/prices/ack", {"receipts": [message["receipt"] for message in messages]})
            self.delivered += [json.loads(message["body"]) for message in messages]

    def await_prices(self, job, before):
        """Waits until the prices of the minutes before this second are those of a batch computation."""
        expected = prices_of(event for event in self.events if event.second < before)

        def wrong():
            assert job.is_running(), "the job has ended"
            self.consume()
            return differences([price for price in self.delivered if price["minute"] < minute_of(before)], expected)

        with suppress(AssertionError):
            eventually(lambda: not wrong(), "the prices", PATIENCE, every=0.2)
        assert wrong() == {}

    def await_checkpoint(self):
        """Waits until the group has all events so far. Flink commits its offsets after a checkpoint."""
        ends = {}
        for topic in (f"pricing.{kind}" for kind in KINDS):
            contents = json.loads(self.cli.ok("topic", "show", topic, "--json"))["contents"]
            ends |= {(topic, partition): each["end"] for partition, each in enumerate(contents)}

        def has_all():
            # While no record comes, the connector commits only every 10 s.
            self.push(self.events[-50:])
            offsets = self.ask("GET", "/v1/groups/pricing").get("offsets", [])
            return sum(each["offset"] >= ends[each["topic"], each["partition"]] for each in offsets) == len(ends)

        eventually(has_all, "a checkpoint of all events", PATIENCE, every=0.2)

    def published(self, before):
        """How many prices the topic holds for the minutes before this second, repeats included."""
        return sum(price["minute"] < minute_of(before) for price in self.cli.lines("topic", "read", "pricing.prices"))


def test_prices_equal_a_batch_computation_after_a_node_and_the_job_are_killed(tmp_path):
    present = int(time.time()) // MINUTE * MINUTE

    def ago(minutes):
        return present - minutes * MINUTE

    with Cluster(tmp_path) as cluster:
        first, *_ = cluster.launch(3)
        city = City(cluster)

        good = body_of(Event("requests", "bad", -122.41, 37.77, ago(28)))
        bad = ["", "{", "[]", "null", good | {"id": None}, good | {"lat": 91}, good | {"lon": "NaN"}]
        bad += [good | {"time": when} for when in ("noon", minute_of(present - 25 * HOUR), minute_of(present + HOUR))]
        city.push_bad(bad)
        corners = [(0, 0), (180, 90), (-180, -90)]
        city.push([Event("drivers", "far", lon, lat, ago(31)) for lon, lat in corners])
        city.push([Event("requests", f"fan-{number}", 2.35, 48.85, ago(31)) for number in range(COUNT_MAX + 10)])
        # Each round ends in the middle of a minute, whose window is then open.
        city.push(crowd(ago(30), ago(20.5), count=3000))

        with Job(tmp_path, cluster) as job:
            city.await_prices(job, before=ago(21))
            assert job.log().count("skipped pricing.requests") == len(bad)

            city.push(crowd(ago(20.5), ago(18.5)))
            city.await_checkpoint()
            finished = city.published(before=ago(25))

            cluster.settled()
            city.push(crowd(ago(18.5), ago(16.5)))
            first.kill()
            city.push(crowd(ago(16.5), ago(14.5)))
            city.await_prices(job, before=ago(15))

            late = crowd(ago(24), ago(22), count=100)
            city.push(crowd(ago(14.5), ago(10.5)) + late)
            job.kill()
            repeated = late[:20] + crowd(ago(20.5), ago(18.5))[:20]
            city.push(crowd(ago(10.5), ago(5.5)) + repeated)
            job.start()
            city.await_prices(job, before=ago(6))

            first.start().serving()
            later = crowd(ago(23), ago(21), count=100)
            now = time.time()
            city.push(crowd(ago(5.5), present) + later + crowd(now + 10, now + 15, count=200))
            city.await_prices(job, before=present)
            city.await_checkpoint()
            assert city.published(before=ago(25)) == finished, "the job began anew, and not from its checkpoint"


def test_the_batch_computation_on_a_worked_example():
    assert geohash(10.40744, 57.64911) == "u4pruy"
    drivers = [Event("drivers", name, 10.40744, 57.64911, 60) for name in "abcdd"]
    requests = [Event("requests", name, 10.40744, 57.64911, 119.9) for name in "abcde"]
    price = {"cell": "u4pruy", "minute": "1970-01-01T00:01:00Z", "supply": 4, "demand": 5, "multiplier": 1.3}
    assert prices_of(drivers + requests) == [price]


@pytest.mark.parametrize(
    "plant",
    [
        pytest.param(lambda price: [], id="missing"),
        pytest.param(lambda price: [price | {"multiplier": price["multiplier"] + 0.1}], id="wrong"),
        pytest.param(lambda price: [price | {"demand": price["demand"] - 1}], id="an event lost"),
        pytest.param(lambda price: [price | {"supply": price["supply"] + 1}, price], id="an event counted twice"),
        pytest.param(lambda price: [price, price | {"cell": "s00000"}], id="unexpected"),
    ],
)
def test_the_comparison_finds_a_planted_price(plant):
    price, *others = expected = prices_of(crowd(0, 5 * MINUTE))
    assert not differences([*expected, price, price | {"demand": price["demand"] - 1}], expected)
    assert len(differences([*plant(price), *others], expected)) == 1
