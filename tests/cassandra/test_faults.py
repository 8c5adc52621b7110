"""Kills of Cassandra and of followers, and followers that race."""

import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from mirror import Mirror
from source import Source

CRAWL = {"rate": 5, "page": 5}


def test_a_scan_that_loses_cassandra_deletes_nothing(stack, cassandra, source, mirror, follow, scan):
    source.fill(600)
    scan(source.name)
    before = source.contents()
    mirror.check(before)
    source.write(source.delete("f0"))

    other = Source(cassandra)
    other_mirror = Mirror(stack, f"{mirror.table}-other")
    other.fill(10)
    survivor = follow(other.name, table=other_mirror.table, outbox=other.add_outbox())
    other_mirror.reach(other.contents())

    lasting, single = follow(source.name, **CRAWL), follow(source.name, once=True, listen="127.0.0.1:0", **CRAWL)
    lasting.wait_until("rows_total", 5)
    single.wait_until("rows_total", 5)
    cassandra.kill()
    try:
        single.complaint()
        lasting.wait_until("scans_total", 1, result="failed")
        survivor.wait_until("scans_total", 1, result="failed")
        assert lasting.scans("complete") == 0
        lasting.process.kill()
        assert mirror.check(before) == {}
    finally:
        cassandra.start()

    other.write(other.put("later"), other.delete("f0"))
    assert other_mirror.reach(other.contents()) == {"later": ["enter created"], "f0": ["exit deleted"]}
    other.publish([], other.announce("later"))
    survivor.wait_until("outbox_entries_total", 1)
    scan(source.name)
    assert mirror.check(source.contents()) == {"f0": ["exit deleted"]}


def test_a_follower_killed_in_its_first_copy_is_completed_without_repeats(source, mirror, follow, scan):
    homes = source.fill(1000)
    follower = follow(source.name, rate=10, page=10)
    follower.process.wait_for("the first features", mirror.contents)
    follower.process.kill()
    assert 0 < len(mirror.contents()) < len(homes)
    scan(source.name)
    assert mirror.check(source.contents()) == dict.fromkeys(homes, ["enter created"])


@contextmanager
def writing(source, homes):
    """Updates, inserts and deletes rows throughout a `with` block. Each payload has a higher serial than the last."""
    done, chance, doomed = threading.Event(), random.Random(2), list(homes)[::2]

    def write():
        for serial in itertools.count(1):
            if done.wait(0.005):
                return
            if serial % 20 == 0 and doomed:
                id = doomed.pop()
                grid = homes.pop(id)
                step = source.delete(id, grid=grid)
            else:
                id = f"new{serial}" if serial % 20 == 10 else chance.choice(list(homes))
                grid = homes.setdefault(id, "g0")
                step = source.put(id, grid=grid, payload=json.dumps({"serial": serial}))
            source.write(step, *([source.announce(id, grid=grid)] if source.outbox and serial % 3 else []))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            done.set()
        writer.result()


@pytest.mark.parametrize("outbox", [False, True], ids=["scans", "scans and outbox"])
def test_two_followers_and_restarts_under_writes_repeat_nothing(source, mirror, follow, scan, outbox):
    homes = source.fill(40)
    scan(source.name)
    settings = {"page": 10, "every": "50ms", "outbox": source.add_outbox() if outbox else None}
    # The slow one often holds rows that the fast one has since overtaken.
    rates = [60, 10_000]
    followers = [follow(source.name, rate=rate, **settings) for rate in rates]
    with writing(source, homes):
        for turn in [0, 1, 0, 1]:
            followers[turn].wait_for_fresh_scan()
            followers[turn].process.kill()
            followers[turn] = follow(source.name, rate=rates[turn], **settings)
    for follower in followers:
        follower.wait_for_fresh_scan()
    mirror.reach(source.contents())

    histories = {}
    for notification in mirror.notifications:
        new = notification["new"]
        histories.setdefault(notification["id"], []).append(new["properties"].get("serial", 0) if new else float("inf"))
    assert {id: serials for id, serials in histories.items() if serials != sorted(set(serials))} == {}
    assert any(len(serials) > 1 for serials in histories.values())
