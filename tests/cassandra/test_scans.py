"""What scans alone bring to the mirror, at what pace, and what they report."""

import json
import time

import pytest

from follower import Scan
from harness import BRIDGE
from processes import eventually


def test_inserts_updates_and_deletes_arrive_once(source, mirror, scan):
    homes = source.fill(25)
    assert scan(source.name, page=4) == Scan(rows=25, written=25, deleted=0, bad=0)
    assert mirror.check(source.contents()) == dict.fromkeys(homes, ["enter created"])

    source.write(
        source.put("new"), source.put("f0", x=3.0), source.put("f10", payload='{"a": 1}'), source.delete("f20")
    )
    assert scan(source.name, page=4) == Scan(rows=25, written=3, deleted=1, bad=0)
    assert mirror.check(source.contents()) == {
        "new": ["enter created"],
        "f0": ["update moved"],
        "f10": ["update changed"],
        "f20": ["exit deleted"],
    }

    source.write(source.put("new"))
    assert scan(source.name, consistency="local-one") == Scan(rows=25, written=0, deleted=0, bad=0)
    assert mirror.check(source.contents()) == {}


def test_an_expired_row_is_deleted(source, mirror, follow):
    source.write(source.put("brief"), source.put("lasting"))
    follow(source.name)
    mirror.reach(source.contents())
    source.write(source.put("brief", ttl=1))
    eventually(lambda: "brief" not in source.contents(), "the row to expire")
    assert mirror.reach(source.contents()) == {"brief": ["exit deleted"]}


def test_a_row_that_outlives_its_position_is_deleted(source, mirror, scan):
    source.write(source.put("brief"), source.put("lasting"))
    scan(source.name)
    mirror.hear()
    lasting = {"lasting": source.contents()["lasting"]}
    brief = "WHERE grid = 'g0' AND feature_id = 'brief'"
    source.cassandra.execute(f"UPDATE {source.name} USING TTL 1 SET x = 1.5, y = 2.5 {brief}")
    eventually(lambda: source.cassandra.execute(f"SELECT x FROM {source.name} {brief}").one().x is None, "it to expire")
    assert scan(source.name).deleted == 1
    assert mirror.check(lasting) == {"brief": ["exit deleted"]}


def test_a_cleared_column_arrives_although_no_write_time_rises(source, mirror, scan):
    source.write(source.put("a", state="DIRTY"))
    scan(source.name)
    mirror.hear()
    source.cassandra.execute(f"DELETE state FROM {source.name} WHERE grid = 'g0' AND feature_id = 'a'")
    scan(source.name)
    assert mirror.check(source.contents()) == {"a": ["update changed"]}


def test_searches_work_with_an_index_on_the_id(source, mirror, scan):
    source.add_index()
    homes = source.fill(300, grids=2)
    scan(source.name)
    source.write(*[source.delete(id, grid=grid) for id, grid in homes.items() if grid == "g0"])
    assert scan(source.name).deleted == 150
    mirror.check(source.contents())


def test_many_rows_can_go_at_once(source, mirror, scan):
    homes = source.fill(300, grids=2)
    scan(source.name)
    mirror.hear()
    source.cassandra.execute(f"DELETE FROM {source.name} WHERE grid = 'g1'")
    assert scan(source.name).deleted == 150
    assert mirror.check(source.contents()) == {id: ["exit deleted"] for id, grid in homes.items() if grid == "g1"}


def test_changes_between_two_looks_are_merged(source, mirror, scan):
    source.write(source.put("twice"), source.put("back"))
    scan(source.name)
    mirror.hear()
    source.write(source.put("twice", x=3.0), source.delete("back"), source.put("fleeting"))
    source.write(source.put("twice", x=4.0), source.put("back"), source.delete("fleeting"))
    scan(source.name)
    assert mirror.check(source.contents()) == {"twice": ["update moved"]}


def test_writes_to_the_mirror_are_undone(stack, source, mirror, scan, tmp_path):
    source.write(source.put("kept"))
    scan(source.name)
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [9, 9]}}
    (tmp_path / "strays").write_text(json.dumps([point | {"id": "kept"}, point | {"id": "stray"}]))
    stack.run(BRIDGE, "import", mirror.table, tmp_path / "strays")
    assert scan(source.name) == Scan(rows=1, written=1, deleted=1, bad=0)
    mirror.check(source.contents())


def test_a_scan_keeps_to_its_rate(source, follow):
    rows, rate, page = 200, 50, 10
    source.fill(rows)
    began = time.monotonic()
    follower = follow(source.name, rate=rate, page=page, every="1h")
    while not follower.scans():
        read = follower.metric("rows_total")
        assert read <= rate * (time.monotonic() - began) + 2 * page
        follower.wait_until("rows_total", min(read + 1, rows))
    assert follower.metric("scan_seconds") >= (rows - 2 * page) / rate


def test_the_metrics_parse_and_count(source, follow):
    source.fill(12)
    source.write(source.put("bad", x=None))
    follower = follow(source.name, every="1h")
    follower.get("/healthz")
    follower.wait_for_first_scan()
    families = {family.name.removeprefix("geo_bridge_follow_"): family for family in follower.families()}
    counters = ["rows", "bad_rows", "writes", "outbox_entries", "scans"]
    assert {name: family.type for name, family in families.items()} == {
        **dict.fromkeys(counters, "counter"),
        "scan_seconds": "gauge",
    }
    assert all(family.documentation for family in families.values())
    assert [follower.metric(f"{name}_total") for name in counters[:4]] == [13, 1, 12, 0]
    assert (follower.scans("complete"), follower.scans("failed")) == (1, 0)
    assert follower.metric("scan_seconds") > 0


@pytest.mark.parametrize("setting", ["rate", "page"])
def test_a_rate_or_page_of_zero_is_wrong_usage(follow, setting):
    assert follow("geo.unread", **{setting: 0}).process.status() == 2
