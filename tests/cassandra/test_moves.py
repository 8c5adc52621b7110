"""A move to another grid is one update."""

import random

import pytest


def test_a_move_in_one_batch_is_one_update(source, mirror, scan):
    source.write(source.put("cab", grid="g0"))
    scan(source.name)
    mirror.hear()
    source.write(source.delete("cab", grid="g0"), source.put("cab", grid="g1", x=8.0))
    scan(source.name)
    assert mirror.check(source.contents()) == {"cab": ["update moved"]}


@pytest.mark.parametrize(("old", "new"), [("g0", "g1"), ("g1", "g0")])
def test_of_an_id_in_two_grids_the_later_write_wins(source, mirror, scan, old, new):
    source.write(source.put("cab", grid=old))
    scan(source.name)
    mirror.hear()
    source.write(source.put("cab", grid=new, x=8.0))
    scan(source.name, page=1)
    assert mirror.hear() == {"cab": ["update moved"]}
    scan(source.name, page=1)
    assert mirror.hear() == {}
    source.write(source.delete("cab", grid=old))
    scan(source.name, page=1)
    assert mirror.check(source.contents()) == {}


@pytest.mark.parametrize(("own", "other"), [("g0", "g1"), ("g1", "g0")])
def test_an_older_row_does_not_replace_one_that_was_written_again_unchanged(source, mirror, scan, own, other):
    source.write(source.put("cab", grid=own, written_at=1))
    scan(source.name)
    parked = source.contents()
    mirror.hear()
    source.write(source.put("cab", grid=own, written_at=3), source.put("cab", grid=other, x=8.0, written_at=2))
    scan(source.name, page=1)
    assert mirror.check(parked) == {}


def test_a_row_that_was_left_behind_takes_the_place_of_a_deleted_one(source, mirror, scan):
    source.write(source.put("cab", grid="g1", x=8.0))
    scan(source.name)
    mirror.hear()
    source.write(source.put("cab", grid="g0", written_at=1), source.delete("cab", grid="g1"))
    scan(source.name)
    assert mirror.check(source.contents()) == {"cab": ["update moved"]}


def grids_in_scan_order(source):
    return [row.grid for row in source.cassandra.execute(f"SELECT DISTINCT grid FROM {source.name}")]


@pytest.mark.parametrize("movers", [20, 120], ids=["searched for", "scanned for"])
def test_rows_that_jump_behind_a_slow_scan_are_not_deleted(source, mirror, follow, scan, movers):
    source.fill(200)
    first, *_, last = grids_in_scan_order(source)
    ids = [f"mover{number}" for number in range(movers)]
    source.write(*(source.put(id, grid=last) for id in ids))
    scan(source.name)
    mirror.hear()

    follower = follow(source.name, rate=100, page=10)
    follower.wait_until("rows_total", 30)
    source.write(*(step for id in ids for step in (source.delete(id, grid=last), source.put(id, grid=first, x=8.0))))
    follower.wait_for_first_scan()
    assert mirror.reach(source.contents()) == dict.fromkeys(ids, ["update moved"])


def test_an_older_row_does_not_replace_one_that_a_single_search_misses(cassandra, source, mirror, follow, scan):
    source.fill(100, grids=20)
    first, *_, last = grids_in_scan_order(source)
    # So many that a search is a scan, at the follower's rate.
    ids = [f"mover{number}" for number in range(101)]
    source.write(*(source.put(id, grid="between", x=8.0) for id in ids))
    scan(source.name)
    mirror.hear()
    source.write(*(source.put(id, grid=last, written_at=1) for id in ids))
    source.write(*(source.delete(id, grid="between") for id in ids))

    (node,), follower = cassandra.nodes, follow(source.name, rate=80, page=5, every="1h")
    follower.wait_until("rows_total", 201)
    reads = node.range_reads(source.name)
    follower.process.wait_for("a search to pass the first grid", lambda: node.range_reads(source.name) >= reads + 6)
    with follower.process.frozen():
        source.write(*(source.put(id, grid=first, x=9.0) for id in ids))
    follower.wait_for_first_scan()
    source.write(*(source.delete(id, grid=last) for id in ids))
    assert mirror.check(source.contents()) == dict.fromkeys(ids, ["update moved"])


def test_many_moves_during_slow_scans_delete_nothing(source, mirror, follow):
    homes = source.fill(120, grids=30)
    follower = follow(source.name, rate=100, page=5)
    mirror.reach(source.contents())
    chance, grids = random.Random(1), sorted(set(homes.values()))
    for lap in range(3):
        # A row moves once in a lap, and a scan ends between laps: the deletion rule's limit is out of reach.
        for id, old in homes.items():
            homes[id] = chance.choice([grid for grid in grids if grid != old])
            source.write(source.delete(id, grid=old), source.put(id, grid=homes[id], x=10.0 + lap))
        follower.wait_for_fresh_scan()
    assert mirror.check(source.contents()) == dict.fromkeys(homes, ["update moved"] * 3)
