"""Retained topics and their groups, as a user of the HTTP API sees them."""

import json
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime

from harness import eventually, stop


def keyed(numbers, keys=8, **members):
    """Messages whose bodies are these numbers, dealt out over so many keys."""
    return [{"body": str(number), "key": f"k{number % keys}", **members} for number in numbers]


def jsonl(messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


def bodies(messages):
    return [message["body"] for message in messages]


def by_key(messages):
    """Each key's bodies, in the order given."""
    found = defaultdict(list)
    for message in messages:
        found[message.get("key")].append(message["body"])
    return found


def id_of(record):
    return f"{record['partition']}-{record['offset']}-0"


def in_place(records):
    return sorted(records, key=lambda record: (record["partition"], record["offset"]))


def seconds(record):
    return datetime.fromisoformat(record["time"].replace("Z", "+00:00")).timestamp()


def assert_no_gap(records):
    last = {}
    for record in records:
        assert record["offset"] == last.get(record["partition"], record["offset"] - 1) + 1, record
        last[record["partition"]] = record["offset"]


def take(api, queue, count):
    """Pops and acks until so many messages have come."""
    taken = []

    def has_all():
        while len(taken) < count and (messages := api.pop(queue, max=1000, wait="200ms", prefetch=True)):
            api.settle(queue, "ack", *messages)
            taken.extend(messages)
        return len(taken) >= count

    eventually(has_all, f"{count} messages in {queue}", within=30)
    return taken


@contextmanager
def following(cli, file, *words):
    """Runs `topic read --follow` into the file. Yields the process, and a function for the records printed so far."""
    with file.open("wb") as output:
        process = cli.start("topic", "read", *words, "--follow", "--json", stdout=output)
    try:
        yield process, lambda: [json.loads(line) for line in file.read_text().split("\n")[:-1]]
    finally:
        stop(process)


class Topic:
    def __init__(self, api, name):
        self.api, self.name, self.path = api, name, f"/v1/topics/{name}"

    def create(self, **settings):
        self.api.ok("PUT", self.path, settings or {"partitions": 4})
        return self

    def set(self, **settings):
        self.api.ok("PATCH", self.path, settings)

    def show(self):
        return self.api.ok("GET", self.path)

    def column(self, member):
        """The `start`, `end` or `bytes` of each partition."""
        return [partition[member] for partition in self.show()["contents"]]

    def subscribe(self, queue, start=None, **members):
        self.api.ok("PUT", f"{self.path}/subscriptions/{queue}", members | ({"from": start} if start else {}))

    def push(self, *messages, once=None):
        """Returns their ids. A message may be just a body, and `once` is an Idempotency-Key."""
        body = {"messages": [{"body": each} if isinstance(each, str) else each for each in messages]}
        results = self.api.ok("POST", f"{self.path}/messages", body, {"Idempotency-Key": once} if once else {})
        assert all("id" in result for result in results["results"]), results
        return [result["id"] for result in results["results"]]

    def push_later(self, *messages):
        """Pushes after all that it has, and returns the time of the first of these."""
        earlier = self.records()
        latest = max(map(seconds, earlier))
        eventually(lambda: time.time() > latest + 0.02, "the clock to move on", every=0.01)
        ids = set(self.push(*messages))
        first = min((record for record in self.records() if id_of(record) in ids), key=seconds)
        assert seconds(first) > latest
        return first["time"]

    def read(self, start=None, **members):
        return self.api.ok("POST", f"{self.path}/read", members | ({"from": start} if start else {}))

    def records(self, start=None, to="latest", **members):
        """All that it has now, page by page."""
        pages = [self.read(start, to=to, **members)]
        while not pages[-1]["is_at_end"]:
            pages.append(self.read(to=to, **members | {"positions": pages[-1]["positions"]}))
        records = [record for page in pages for record in page["records"]]
        if "key" not in members:
            assert_no_gap(records)
        return in_place(records)


class Group:
    def __init__(self, topic, name):
        self.topic, self.api, self.name, self.path = topic, topic.api, name, f"/v1/groups/{name}"

    def show(self):
        return self.api.ok("GET", self.path)

    def offsets(self):
        return [each["offset"] for each in self.show()["offsets"] if each["topic"] == self.topic.name]

    def reset(self, to):
        self.api.ok("POST", f"{self.path}/reset", {"topic": self.topic.name, "to": to})


class Reader:
    """One reader of a group, which keeps its positions between requests."""

    def __init__(self, group, name, **members):
        self.group, self.name, self.members, self.positions = group, name, members, []

    def read(self, **members):
        asked = {"group": self.group.name, "reader": self.name, "positions": self.positions}
        page = self.group.topic.read(**asked, **self.members, **members)
        self.positions = page["positions"]
        return page["records"]

    def partitions(self):
        return {place["partition"] for place in self.positions}

    def commit_request(self):
        body = {"topic": self.group.topic.name, "reader": self.name, "positions": self.positions}
        return "POST", f"{self.group.path}/commit", body

    def commit(self):
        self.group.api.ok(*self.commit_request())

    def leave(self):
        self.group.api.ok("POST", f"{self.group.path}/leave", {"topic": self.group.topic.name, "reader": self.name})
