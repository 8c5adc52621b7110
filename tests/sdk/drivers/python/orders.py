"""What the plain driver and the asyncio one share: reading the order, and printing what happened."""

import contextlib
import json
import sys
import threading
import time
from datetime import datetime, timezone

import fabriq

INDEX = 2**63 + 1

order = json.loads(sys.argv[1])
_printing = threading.Lock()


def options(*names):
    return {name: order[name] for name in names if order.get(name) is not None}


def say(**members):
    with _printing:
        print(json.dumps(members), flush=True)


@contextlib.contextmanager
def reporting_errors():
    try:
        yield
    except fabriq.Error as error:
        say(error=error.kind, outcome_unknown=error.outcome_unknown, text=str(error))
        sys.exit(1)


def messages():
    """Each message to push, with how long to wait before it."""
    keys, pace, started = order.get("keys"), order.get("pace"), time.monotonic()
    for number in range(order["count"]):
        key = f"k{number % keys}" if keys else None
        pause = started + number / pace - time.monotonic() if pace else 0
        yield pause, fabriq.Message(str(number), key=key, headers=order.get("headers"))


def say_popped(delivery):
    if delivery is None:
        say(empty=True)
    else:
        say(id=delivery.id, body=delivery.text, key=delivery.key, attempt=delivery.attempt, headers=delivery.headers)


def position(name):
    """An order gives a name, or milliseconds since 1970."""
    text = order.get(name)
    return datetime.fromtimestamp(int(text) / 1000, timezone.utc) if text and text.isdigit() else text


def read_options():
    bounds = {"from_": position("from"), "to": position("to"), "offsets": dict(order.get("offsets", []))}
    return bounds | options("partitions", "key", "group", "absence", "max")


def say_records(records):
    for record in records:
        say(id=record.id, key=record.key, body=record.text)


def say_topic(shown):
    records = sum(partition["end"] - partition["start"] for partition in shown["contents"])
    say(partitions=shown["partitions"], max_bytes=shown["max_bytes"], records=records)


def end_task(task):
    """The part of a task that follows its polite wait."""
    until = time.monotonic() + order.get("block", 0)
    while time.monotonic() < until:
        pass
    if order.get("fail"):
        raise RuntimeError("no")
    if to := order.get("to"):
        return [(to, fabriq.Message(task.text + order.get("suffix", ""), key=task.key))]
    return None


def say_table(writes, row, rows, after):
    outcomes = [write.outcome for write in writes]
    say(outcomes=outcomes, value=row.value.decode(), indexes=[str(each.index) for each in rows], gone=after is None)
