"""How a row becomes a feature, and what becomes of a bad one."""

import uuid

import pytest

from follower import Scan
from source import create_table

NAMES = {
    "grid_column": "tile",
    "id_column": "ref",
    "payload_column": "doc",
    "x_column": "lon",
    "y_column": "lat",
    "state_column": "status",
}
RANDOM, TIMED = uuid.UUID("6f1c0b9e-3d52-4b7a-9c1e-52a0d8e4f731"), uuid.UUID("5b6962dd-3f90-11ee-8c90-0242ac120002")


@pytest.mark.parametrize(
    ("types", "grid", "id", "dirty"),
    [
        ("int uuid ascii float tinyint", 7, RANDOM, 2),
        ("bigint timeuuid text double smallint", 2**40, TIMED, 2),
        ("uuid int text float int", RANDOM, -5, 2),
        ("timeuuid bigint text double text", TIMED, 2**62, "dirty"),
        ("ascii ascii ascii double text", "north", "a/b c", "Dirty"),
    ],
)
def test_other_names_and_types(cassandra, mirror, scan, types, grid, id, dirty):
    columns = "tile {0}, ref {1}, doc {2}, lon {3}, lat {3}, status {4}, unrelated blob".format(*types.split())
    table = create_table(cassandra, columns, key="tile, ref")
    insert = f"INSERT INTO {table} (tile, ref, doc, lon, lat, status) VALUES (%s, %s, %s, -122.25, 37.5, %s)"
    cassandra.execute(insert, (grid, id, '{"seats": 4}', dirty))
    scan(table, **NAMES)
    expected = {"x": -122.25, "y": 37.5, "state": "dirty", "properties": {"seats": 4, "grid": str(grid)}}
    mirror.check({str(id): expected})

    cassandra.execute(insert, (grid, id, '{"seats": 4}', 1 if dirty == 2 else "clean"))
    scan(table, **NAMES)
    mirror.check({str(id): expected | {"state": "clean"}})

    cassandra.execute(f"DELETE FROM {table} WHERE tile = %s AND ref = %s", (grid, id))
    assert scan(table, **NAMES).deleted == 1
    mirror.check({})


def test_a_payload_gives_the_properties_and_compares_equal_next_time(source, mirror, scan):
    payloads = {
        "object": '{"z": [1, {"b": null}],\n "a": 0.1, "big": 1e21, "name": "Zoë 🚕"}',
        "own grid": '{"grid": "mine"}',
        "plain": "not JSON",
        "list": "[1, 2]",
        "empty": "",
    }
    source.write(*(source.put(id, payload=text, x=0.1 + 0.2, y=-1 / 3) for id, text in payloads.items()))
    scan(source.name)
    mirror.check(source.contents())
    assert mirror.contents()["plain"]["properties"] == {"payload": "not JSON", "grid": "g0"}
    assert scan(source.name).written == 0


def test_the_state_follows_the_column(source, mirror, scan):
    source.write(source.put("a", state="DIRTY"), source.put("b", state="CLEAN"), source.put("c", state=None))
    scan(source.name)
    mirror.check(source.contents())
    assert {id: found["state"] for id, found in mirror.contents().items()} == {"a": "dirty", "b": "clean", "c": "clean"}

    source.write(source.put("a", state="CLEAN"), source.put("b", state="DIRTY"), source.put("c", state="CLEAN"))
    scan(source.name)
    assert mirror.check(source.contents()) == {"a": ["update changed"], "b": ["update changed"]}
    assert scan(source.name).written == 0


FAULTS = {
    "null-x": {"x": None},
    "null-y": {"y": None},
    "far-east": {"x": 180.5},
    "far-south": {"y": -91.0},
    "not-a-number": {"x": float("nan")},
    "huge-payload": {"payload": "p" * 40_000},
    "odd-state": {"state": "MUDDY"},
}


def test_bad_rows_are_reported_and_counted_and_stop_nothing(source, mirror, follow):
    source.fill(20)
    good = source.contents()
    source.write(*(source.put(id, **fault) for id, fault in FAULTS.items()), source.put("i" * 600))
    follower = follow(source.name, every="1h", page=3)
    follower.wait_for_first_scan()
    assert follower.metric("bad_rows_total") == len(FAULTS) + 1
    assert [id for id in FAULTS if id not in follower.process.output()] == []
    mirror.check(good)


def test_a_row_that_turns_bad_keeps_its_last_good_value(source, mirror, scan):
    source.write(*map(source.put, FAULTS))
    scan(source.name)
    good = source.contents()
    mirror.check(good)

    source.write(*(source.put(id, **fault) for id, fault in FAULTS.items()))
    assert scan(source.name) == Scan(rows=len(FAULTS), written=0, deleted=0, bad=len(FAULTS))
    assert mirror.check(good) == {}

    source.write(*(source.put(id, x=9.0) for id in FAULTS))
    scan(source.name)
    assert mirror.check(source.contents()) == dict.fromkeys(FAULTS, ["update moved"])
