"""Changes that are announced in an outbox arrive without a scan."""

import pytest

from source import OUTBOX_BUCKETS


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
