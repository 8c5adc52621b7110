"""Changes that are announced in an outbox arrive without a scan."""

import time

import pytest
from cassandra import ReadFailure
from cassandra.util import uuid_from_time

from processes import eventually
from server import TOMBSTONES_MAX
from source import OUTBOX_BUCKETS, ROWS_PER_BATCH

# After a longer outage than this, the follower gives up the entries that it has missed.
CATCH_UP_SECONDS = 30


@pytest.fixture
def listen(source, follow):
    """Starts a follower of the source and its outbox, and waits for the only scan that it will make."""

    def listen():
        follower = follow(source.name, outbox=source.outbox, every="1h")
        follower.wait_for_first_scan()
        return follower

    return listen


@pytest.mark.parametrize("hint", ["grid", "null grid", "no grid column"])
def test_announced_changes_arrive_between_scans(source, mirror, listen, hint):
    source.add_outbox("feature_id text" if hint == "no grid column" else "feature_id text, grid text")
    follower = listen()
    source.write(source.put("unannounced"))

    def announce(grid, *steps):
        source.publish(steps, source.announce("cab", **({"grid": grid} if hint == "grid" else {})))
        return mirror.reach({id: content for id, content in source.contents().items() if id == "cab"})

    assert announce("g0", source.put("cab")) == {"cab": ["enter created"]}
    assert announce("g0", source.put("cab", state="DIRTY")) == {"cab": ["update changed"]}
    assert announce("g1", source.delete("cab"), source.put("cab", grid="g1", x=8.0)) == {"cab": ["update moved"]}
    assert announce("g1", source.delete("cab", grid="g1")) == {"cab": ["exit deleted"]}
    follower.wait_until("outbox_entries_total", 4)
    assert follower.scans() == 1


def test_a_move_that_is_announced_with_its_old_grid_is_one_update(source, mirror, listen):
    source.add_outbox()
    source.write(source.put("cab"))
    listen()
    mirror.hear()
    source.publish([source.delete("cab"), source.put("cab", grid="g1", x=8.0)], source.announce("cab", grid="g0"))
    assert mirror.reach(source.contents()) == {"cab": ["update moved"]}


def test_an_entry_that_names_a_row_left_behind_does_not_bring_it_back(source, mirror, listen):
    source.add_outbox()
    source.write(source.put("cab", grid="g1", x=8.0))
    listen()
    before = source.contents()
    mirror.check(before)
    source.write(source.put("cab", grid="g0", written_at=1))
    move = [source.delete("cab", grid="g1"), source.put("cab", grid="g2", x=9.0)]
    source.publish(move, source.announce("cab", grid="g0"))
    eventually(lambda: mirror.contents() != before, "the feature to move")
    source.write(source.delete("cab", grid="g0"))
    assert mirror.check(source.contents()) == {"cab": ["update moved"]}


def test_every_bucket_is_heard_and_two_followers_repeat_nothing(source, mirror, listen):
    source.add_outbox()
    followers = [listen(), listen()]
    for bucket in range(OUTBOX_BUCKETS):
        source.publish([source.put(f"f{bucket}")], source.announce(f"f{bucket}", bucket=bucket, grid="g0"))
    for follower in followers:
        follower.wait_until("outbox_entries_total", OUTBOX_BUCKETS)
    assert list(mirror.reach(source.contents()).values()) == [["enter created"]] * OUTBOX_BUCKETS


def test_useless_entries_stop_nothing(source, mirror, listen):
    source.add_outbox()
    follower = listen()
    source.write(source.announce(None, bucket=0), source.announce("unknown", bucket=1))
    source.publish([source.put("bad", x=None)], source.announce("bad", grid="g0"))
    follower.wait_until("bad_rows_total", 1)
    source.publish([source.put("good")], source.announce("good", grid="g0"))
    assert mirror.reach({"good": source.contents()["good"]}) == {"good": ["enter created"]}


def fill_with_expired_entries(source, written_at):
    """Leaves more in the outbox than Cassandra will read past."""
    insert = f"INSERT INTO {source.outbox} (bucket, at, feature_id, grid) VALUES (0, %s, 'gone', 'g0') USING TTL 1"
    for _ in range(TOMBSTONES_MAX // ROWS_PER_BATCH):
        source.write(*((insert, [uuid_from_time(written_at)]) for _ in range(ROWS_PER_BATCH)))

    def is_unreadable():
        try:
            source.cassandra.execute(f"SELECT * FROM {source.outbox} WHERE bucket = 0")
        except ReadFailure:
            return True

    eventually(is_unreadable, "the entries to expire")


def test_after_a_long_outage_a_scan_catches_up_and_the_outbox_is_heard_again(source, mirror, listen):
    source.add_outbox()
    follower = listen()
    with follower.process.frozen():
        began = time.time()
        source.write(source.put("during"), source.announce("during", grid="g0"))
        fill_with_expired_entries(source, began)
        eventually(lambda: time.time() > began + CATCH_UP_SECONDS + 1, "the outage to be a long one")
    assert mirror.reach(source.contents()) == {"during": ["enter created"]}
    follower.wait_until("scans_total", 2, result="complete")

    source.publish([source.put("after")], source.announce("after", grid="g0"))
    assert mirror.reach(source.contents()) == {"after": ["enter created"]}
    assert follower.scans() == 2


def test_a_long_look_back_that_fails_does_not_stop_the_short_ones(source, mirror, listen):
    source.add_outbox()
    follower = listen()
    fill_with_expired_entries(source, time.time() - 10)
    follower.process.wait_for("a failed look", lambda: "reading the outbox failed" in follower.process.output())
    source.publish([source.put("after")], source.announce("after", grid="g0"))
    assert mirror.reach(source.contents()) == {"after": ["enter created"]}
    assert follower.scans() == 1
