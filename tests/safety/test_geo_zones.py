"""Adding a file of zones again, edited or not, never leaves two watches for one zone."""

import pty

import pytest

from bridges import box, collection, notifications
from calls import geo_bridge
from harness import eventually

pytest_plugins = ["geo_fixtures"]


def zone(west, east, **properties):
    return {"type": "Feature", "properties": properties, "geometry": box(west, 0, east, 2)}


def add(table, zones, *flags, queue=None):
    return [
        "watch",
        "add",
        table.name,
        "--queue",
        queue or table.queue,
        "--polygons",
        table.file(collection(*zones)),
        *flags,
    ]


def test_an_edited_zone_is_refused_and_nothing_of_its_file_is_added(table):
    table.cli.ok(*add(table, [zone(0, 4, name="yard")]))
    before = table.watches()
    refusal = table.cli.fails(*add(table, [zone(8, 9, name="gate"), zone(0, 2, name="yard")]))
    assert "yard" in refusal
    assert "--replace" in refusal
    assert table.watches() == before


def test_an_edited_zone_replaces_the_old_one_when_asked(cli, table):
    table.cli.ok(*add(table, [zone(0, 4, name="yard"), zone(8, 9, name="gate")]))
    table.load("id,lon,lat\nstays,1,1\nleft-out,3,1\nat-gate,8.5,1\n")
    assert len(notifications(cli, table.queue, 3)) == 3
    table.cli.ok(*add(table, [zone(0, 2, name="yard"), zone(8, 9, name="gate")], "--replace"))
    assert {name: watch["polygons"] for name, watch in table.watches().items()} == {
        "yard": box(0, 0, 2, 2),
        "gate": box(8, 0, 9, 2),
    }
    assert notifications(cli, table.queue, 1) == [("exit", "yard", "left-out")]
    table.put("stays", 1.5, 1)
    assert notifications(cli, table.queue, 1) == [("update", "yard", "stays")]


def test_a_replacement_that_is_refused_leaves_the_old_watch(cli, table, name):
    table.cli.ok("watch", "add", table.name, "--queue", table.queue, "--name", "yard", "--bbox", "0,0,1,1")
    other = f"other-{name}"
    cli.ok("queue", "create", other)
    url = cli.ok("key", "create", name, "--admin", table.name, "--see", other).strip()
    replace = ["watch", "add", table.name, "--queue", other, "--name", "yard", "--bbox", "0,0,2,2", "--replace"]
    assert "lacks the scope push" in geo_bridge(url).fails(*replace)
    assert table.watches()["yard"]["bbox"] == [0, 0, 1, 1]


def test_the_same_file_again_changes_nothing(table):
    zones = [zone(0, 1, name="yard"), zone(2, 3, name="yard"), zone(4, 5)]
    for flags in ([], [], ["--replace"]):
        assert table.cli.ok(*add(table, zones, *flags)).splitlines() == ["yard", "yard (2)", "polygon 3"]
        assert list(table.watches()) == ["yard", "yard (2)", "polygon 3"]


def test_replacing_removes_the_parts_that_a_zone_no_longer_has(table):
    table.cli.ok(*add(table, [zone(0, 1, name="yard"), zone(2, 3, name="yard")]))
    table.cli.ok(*add(table, [zone(0, 3, name="yard")], "--replace"))
    assert list(table.watches()) == ["yard"]


def test_replacing_leaves_a_zone_whose_own_name_ends_in_a_number(table):
    table.cli.ok(*add(table, [zone(0, 1, name="Depot"), zone(2, 3, name="Depot (2024)")]))
    table.cli.ok(*add(table, [zone(0, 3, name="Depot")], "--replace"))
    assert set(table.watches()) == {"Depot", "Depot (2024)"}


@pytest.mark.parametrize("change", [["--margin=5"], ["--events=exit"], ["--filter", '{"route": 14}']])
def test_other_settings_for_the_same_area_are_refused_too(table, change):
    for area in (["--circle=1,1,100"], ["--circle=1,1,100", "--name=yard"]):
        words = ["watch", "add", table.name, "--queue", table.queue, *area]
        table.cli.ok(*words)
        before = table.watches()
        assert "--replace" in table.cli.fails(*words, *change)
        assert table.watches() == before


def test_a_second_queue_watches_the_same_file_under_a_prefix(table, name):
    zones = [zone(0, 1, name="yard")]
    table.cli.ok(*add(table, zones))
    assert "--prefix" in table.cli.fails(*add(table, zones, queue=f"{name}-audit"))
    table.cli.ok(*add(table, zones, "--prefix=audit/", queue=f"{name}-audit"))
    queues = {name: watch["queue"] for name, watch in table.watches().items()}
    assert queues == {"yard": table.queue, "audit/yard": f"{name}-audit"}


def test_zones_are_named_after_the_property_that_is_asked_for(table):
    zones = [zone(0, 1, district="Docks", number=12), zone(2, 3, district="Market", number=5)]
    assert "ward" in table.cli.fails(*add(table, zones, "--name-from=ward"))
    assert table.cli.ok(*add(table, zones, "--name-from=district")).splitlines() == ["Docks", "Market"]
    assert table.cli.ok(*add(table, zones, "--name-from=number")).splitlines() == ["12", "5"]


def test_over_http_a_watch_is_replaced_only_when_asked(table):
    table.watch("yard", bbox=[0, 0, 1, 1])
    wider = {"queue": table.queue, "bbox": [0, 0, 2, 2]}
    table.fails(409, "PUT", "/watches/yard", wider)
    table.ok("PUT", "/watches/yard?replace=true", wider)
    assert table.watches()["yard"]["bbox"] == [0, 0, 2, 2]


def test_notifications_carry_the_zones_properties(cli, table):
    table.cli.ok(*add(table, [zone(0, 2, name="yard", fee=2.5)], "--properties", '{"city": "Oslo"}'))
    table.put("van", 1, 1)
    [heard] = cli.lines("pop", table.queue, "--wait=30s")
    expected = {"name": "yard", "fee": 2.5, "city": "Oslo"}
    assert heard["watch_properties"] == table.watches()["yard"]["properties"] == expected


def test_a_zone_that_was_stored_without_properties_gains_them_unasked_and_unheard(cli, table):
    table.watch("yard", polygons=box(0, 0, 2, 2))
    table.put("van", 1, 1)
    table.cli.ok(*add(table, [zone(0, 2, name="yard")]))
    table.put("van", 1.5, 1)
    assert notifications(cli, table.queue, 2) == [("enter", "yard", "van"), ("update", "yard", "van")]
    assert table.watches()["yard"]["properties"] == {"name": "yard"}
    assert "--replace" in table.cli.fails(*add(table, [zone(0, 2, name="yard", fee=1)]))


def test_the_zones_at_a_point_are_listed(table):
    table.cli.ok(*add(table, [zone(-4, 0, name="wide"), zone(-2, -1, name="narrow"), zone(5, 6, name="far")]))
    for at, names in [("-1.5,1", ["wide", "narrow"]), ("-3,1", ["wide"]), ("9,9", [])]:
        assert [each["name"] for each in table.cli.lines("watch", "list", table.name, "--at", at, "--json")] == names
        assert [each["name"] for each in table.ok("GET", f"/watches?at={at}")["watches"]] == names
    assert "LON,LAT" in table.fails(400, "GET", "/watches?at=1")


def test_a_watch_expires_and_adding_it_again_starts_its_time_anew(cli, table):
    table.put("van", 1, 1)
    for ttl in ["1h", "2s"]:
        table.cli.ok(*add(table, [zone(0, 2, name="yard")], "--ttl", ttl))
    assert notifications(cli, table.queue, 2) == [("enter", "yard", "van"), ("exit", "yard", "van")]
    eventually(lambda: not table.watches(), "the watch to go")
    past = {"queue": table.queue, "bbox": [0, 0, 1, 1], "expires_at": "2020-01-01T00:00:00Z"}
    assert "has passed" in table.fails(400, "PUT", "/watches/old", past)


def test_a_manifest_does_not_bring_back_a_watch_that_has_expired(cli, table, tmp_path):
    cli.ok("queue", "create", table.queue)
    manifest = tmp_path / "fabriq.toml"
    watch = f'queue = "{table.queue}"\nbbox = [0, 0, 1, 1]\nexpires_at = "2020-01-01T00:00:00Z"\n'
    manifest.write_text(f"[watches.{table.name}.old]\n{watch}")
    assert "watch" not in cli.ok("apply", manifest)


@pytest.mark.parametrize(("typed", "flags", "left"), [("n", [], ["yard"]), ("y", [], []), ("n", ["--yes"], [])])
def test_removing_a_zone_at_a_terminal_takes_a_yes(table, typed, flags, left):
    table.cli.ok(*add(table, [zone(0, 1, name="yard")]))
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as terminal, open(theirs, "wb") as device:
        terminal.write(f"{typed}\n".encode())
        removal = table.cli.start("watch", "remove", table.name, "yard", *flags, stdin=device, stderr=device)
        assert (removal.wait(30) != 0) == bool(left)
    assert list(table.watches()) == left
