"""Dwell, silence, nearness and a feature's track: each event comes once, and in its feature's order."""

import itertools
import json
import math
import os
import random
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from bridges import Bridge, Table, collection, point, receive, snapshot
from calls import geo_bridge
from harness import eventually
from nodes import PATIENCE, Cluster

pytest_plugins = ["geo_fixtures"]

YARD = [0, 0, 2, 2]
CROSSINGS = ["enter", "exit"]
METRES_PER_DEGREE = math.radians(6_371_008.8)
MORNING = 1_714_550_400


@pytest.fixture
def others(dev, bridge, name, tmp_path):
    others = Table(bridge, dev.url, f"{name}-others", tmp_path)
    yield others
    others.api("DELETE", others.path)


@pytest.fixture
def hear(cli, table):
    """Pops the table's next notifications, and checks that they say this: event, reason, id and any other id."""

    def hear(*expected, in_order=True):
        heard = cli.lines("pop", table.queue, f"--count={len(expected)}", "--wait=30s")
        lines = [f"{one['event']} {one['reason']} {one['id']} {one.get('other', {}).get('id', '')}" for one in heard]
        arrange = list if in_order else sorted
        assert arrange(map(str.strip, lines)) == arrange(expected)
        return heard

    return hear


def add_watch(table, *flags):
    table.cli.ok("watch", "add", table.name, "--queue", table.queue, *flags)


def east(metres):
    """A place on the equator."""
    return metres / METRES_PER_DEGREE, 0


def lines_of(features):
    return "".join(f"{json.dumps(feature)}\n" for feature in features)


def test_a_feature_dwells_once_for_each_stay(table, hear):
    add_watch(table, "--bbox=0,0,2,2", "--dwell=300ms", "--events=enter,exit")
    for reason in ("created", "moved"):
        van = table.put("van", 1, 1)
        _, dwell = hear(f"enter {reason} van", "dwell stayed van")
        assert dwell["old"] == dwell["new"] == van
        table.put("van", 1.5, 1)
        table.put("van", 3, 1)
        hear("exit moved van")


def test_a_feature_that_leaves_in_time_does_not_dwell(table, hear):
    table.watch("yard", bbox=YARD, dwell="500ms", events=["dwell"])
    table.ok("POST", "/features", collection(point(1, 1, id="passing"), point(3, 1, id="passing")))
    table.put("parked", 1, 1)
    hear("dwell stayed parked")


def test_a_silent_feature_stays_and_its_next_report_is_an_event(table, hear):
    add_watch(table, "--bbox=0,0,2,2", "--silence=300ms", "--events=enter,exit")
    table.put("elsewhere", 3, 1)
    van = table.put("van", 1, 1)
    hear("enter created van", "silent no_report van")
    assert table.features()["van"] == van
    van = table.put("van", 1.5, 1)
    resumed, _ = hear("update resumed van", "silent no_report van")
    assert resumed["new"] == van
    table.put("van", 3, 1)
    hear("update resumed van", "exit moved van")


def test_a_replaced_watch_does_not_tell_of_a_dwell_or_a_silence_again(table, hear):
    watch = {"queue": table.queue, "dwell": "100ms", "silence": "200ms", "events": CROSSINGS}
    table.ok("PUT", "/watches/yard", watch | {"bbox": YARD})
    table.put("van", 1, 1)
    hear("enter created van", "dwell stayed van", "silent no_report van")
    table.ok("PUT", "/watches/yard?replace=true", watch | {"bbox": [0, 0, 3, 3]})
    table.put("bus", 1, 1)
    hear("enter created bus", "dwell stayed bus", "silent no_report bus")
    table.ok("DELETE", "/features/van")
    hear("exit deleted van")


def test_a_watch_that_comes_to_allow_a_longer_silence_ends_it(table, hear):
    table.watch("yard", bbox=YARD, silence="100ms", events=["silent"])
    table.put("van", 1, 1)
    hear("silent no_report van")
    add_watch(table, "--bbox=0,0,2,2", "--silence=1h", "--events=silent", "--name=yard", "--replace")
    hear("update reshaped van")


def test_a_track_that_is_uploaded_late_is_judged_by_its_own_times(table, hear):
    table.watch("yard", bbox=YARD, dwell="5m", silence="10m", events=CROSSINGS)
    track = [(0, 1), (4, 1), (5, 1), (14, 1), (24, 1), (25, 3)]
    table.load(lines_of(point(lon, 1, id="van", time=MORNING + 60 * minute) for minute, lon in track))
    heard = hear(
        "enter created van", "dwell stayed van", "silent no_report van", "update resumed van", "exit moved van"
    )
    assert [one["new"]["time"][11:16] for one in heard] == ["08:00", "08:05", "08:24", "08:24", "08:25"]


def test_two_tables_meet_and_part_whichever_moves(table, others, hear):
    others.put("ann", *east(0))
    table.put("van", *east(99))
    add_watch(table, f"--near={others.name},100", "--name=close")
    [met] = hear("enter snapshot van ann")
    assert (met["other"], met["distance"]) == (others.features()["ann"], 99)
    table.put("van", *east(50))
    table.put("van", *east(101))
    assert hear("exit moved van ann")[0]["distance"] == 101
    ann = others.put("ann", *east(200))
    [met] = hear("enter moved van ann")
    assert (met["other"], met["old"]) == (ann, met["new"])
    others.ok("DELETE", "/features/ann")
    assert hear("exit deleted van ann")[0]["distance"] is None
    others.put("bob", *east(101))
    hear("enter created van bob")
    table.ok("DELETE", "/watches/close")
    hear("exit unwatched van bob")


def test_within_one_table_each_of_a_pair_is_told_and_none_meets_itself(table, hear):
    add_watch(table, f"--near={table.name},100")
    table.put("van", 179.9999, 0)
    table.put("bus", -179.9999, 0)
    heard = hear("enter created van bus", "enter created bus van", in_order=False)
    assert [round(one["distance"]) for one in heard] == [22, 22]
    table.put("van", 179, 0)
    hear("exit moved van bus", "exit moved bus van", in_order=False)


def test_pair_by_pairs_only_those_that_share_the_value(table, others, hear):
    for name, properties in [("ann", {"order": 7}), ("bob", {"order": "8"}), ("eve", {})]:
        others.put(name, *east(0), properties=properties)
    table.put("idle", *east(0))
    table.put("van", *east(0), properties={"order": 7.0})
    add_watch(table, f"--near={others.name},100", "--pair-by=order")
    hear("enter snapshot van ann")
    table.put("van", *east(0), properties={"order": 9})
    hear("exit filter van ann")
    others.put("eve", *east(0), properties={"order": "9"})
    hear("enter filter van eve")


def test_a_pair_that_moves_at_once_meets_and_parts_in_turn(cli, table, others):
    table.watch("close", near={"table": others.name, "metres": 100})
    end = east(9000)

    def drive(side, name):
        chance = random.Random(name)
        places = [east(chance.choice([0, 60, 120, 180])) for _ in range(150)] + [end]
        for step, place in enumerate(places):
            side.put(name, *place, properties={"step": step})

    with ThreadPoolExecutor() as threads:
        list(threads.map(drive, [table, others], ["van", "ann"]))
    heard, steps = [], []
    while (150, 150) not in steps:
        heard += cli.lines("pop", table.queue, "--wait=30s") + cli.lines("pop", table.queue, "--all")
        steps = [(one["new"]["properties"]["step"], one["other"]["properties"]["step"]) for one in heard]
    assert [one["event"] for one in heard] == CROSSINGS * (len(heard) // 2) + ["enter"]
    assert all(list(side) == sorted(side) for side in zip(*steps, strict=True))
    for one in heard:
        lons = [one[side]["geometry"]["coordinates"][0] for side in ("new", "other")]
        assert one["distance"] == pytest.approx(abs(lons[0] - lons[1]) * METRES_PER_DEGREE, abs=0.01)
        assert (one["distance"] <= 100) == (one["event"] == "enter")


def test_crossings_and_meetings_on_one_queue_come_in_their_features_order(cli, table, others, hear):
    table.watch("close", near={"table": others.name, "metres": 100})
    table.watch("yard", bbox=YARD, events=CROSSINGS)
    table.put("van", 1, 1)
    hear("enter created van")
    others.put("ann", 1, 1)
    hear("enter created van ann")
    table.ok("POST", "/features", collection(*(point(lon, 1, id="van") for lon in [3, 1] * 25)))
    heard = cli.lines("pop", table.queue, "--count=100", "--wait=30s")
    visit = [(event, watch) for event in ("exit", "enter") for watch in ("yard", "close")]
    assert [(one["event"], one["watch"]) for one in heard] == visit * 25
    table.ok("DELETE", "/watches/close")
    hear("exit unwatched van ann")
    table.put("van", 3, 1)
    hear("exit moved van")
    assert [watch["name"] for watch in table.cli.lines("watch", "list", table.name, "--json")] == ["yard"]


def test_two_that_were_in_one_place_at_different_times_have_not_met(cli, table, others, hear):
    table.watch("close", near={"table": others.name, "metres": 100})
    table.put("van", 1, 0)
    others.put("ann", 1, 0)
    cli.ok("pop", table.queue, "--wait=30s")
    cli.ok("queue", "set", f"{table.name}.changes", "--pause")
    table.put("van", 2, 0)
    table.put("van", 3, 0)
    others.put("ann", 2, 0)
    others.wait_until_matched()
    van = table.put("van", 2, 0)
    cli.ok("queue", "set", f"{table.name}.changes", "--resume")
    assert hear("exit moved van ann", "enter moved van ann")[1]["new"] == van


def test_an_imported_track_has_the_meetings_of_its_own_times(table, hear, tmp_path):
    table.watch("close", near={"table": table.name, "metres": 100})
    # Each follows the one before it at a distance, and they are together only at the end.
    rows = [f"{one},{step - 3 * one},0,{MORNING + step}\n" for step in range(30) for one in range(6)]
    rows += [f"0,0,9,{MORNING + 30}\n", f"1,0,9,{MORNING + 31}\n"]
    (tmp_path / "day.csv").write_text("id,lon,lat,at\n" + "".join(rows))
    table.cli.ok("import", table.name, tmp_path / "day.csv", "--time=at")
    heard = hear("enter moved 0 1", "enter moved 1 0", in_order=False)
    assert [one["other"]["geometry"]["coordinates"] for one in heard] == [[0, 9]] * 2


def test_a_near_watch_goes_on_when_the_other_table_is_made_again(cli, table, others, hear):
    table.put("van", 1, 1)
    others.put("ann", 1, 1)
    table.watch("close", near={"table": others.name, "metres": 100})
    hear("enter snapshot van ann")
    others.ok("DELETE", "")
    hear("exit deleted van ann")
    others.ok("PUT", "")
    others.put("bob", 1, 1)
    heard = cli.lines("pop", table.queue, "--wait=10s")
    assert [(one["event"], one["other"]["id"]) for one in heard] == [("enter", "bob")]


def test_the_feed_tells_of_pairs_and_has_a_heartbeat(table, others):
    table.put("van", 1, 1)
    others.put("ann", 2, 1)
    table.watch("close", near={"table": others.name, "metres": 100})
    with table.socket() as socket:
        snapshot(socket)
        assert receive(socket) == {"type": "heartbeat"}
        others.put("ann", 1, 1)
        told = eventually(lambda: receive(socket).get("pairs"), "a pair")
    assert told == [{"id": "van", "fences": [{"watch": "close", "event": "enter", "reason": "moved", "other": "ann"}]}]


def test_a_track_has_one_features_changes_since_its_table_keeps_them(table):
    def track(*flags):
        return table.cli.lines("history", table.name, "van", *flags)

    table.put("van", 9, 9)
    assert "--history" in table.cli.fails("history", table.name, "van")
    table.cli.ok("table", "set", table.name, "--history=30d")
    written = [table.put("van", lon, 1, properties={"load": lon}) for lon in (1, 2, 3)]
    table.put("bus", 5, 5)
    table.watch("yard", bbox=YARD)
    table.ok("DELETE", "/features/van")
    table.ok("PUT", "/features/van?ttl=100ms", point(4, 1))
    steps = eventually(lambda: len(steps := track()) == 6 and steps, "the van to expire")

    assert [{name: step[name] for name in step.keys() - {"written_at"}} for step in steps[:3]] == written
    assert [(step["geometry"], step["ended"]) for step in steps[3::2]] == [(None, "deleted"), (None, "expired")]
    times = [step["written_at"] for step in steps]
    assert track("--from", times[1], "--to", times[3]) == steps[1:3]
    assert (track("--from=1h"), track("--to=1h")) == (steps, [])
    assert table.cli.lines("history", table.name, "unknown") == []


def test_a_track_comes_in_pages_over_http(table):
    assert "history" in table.fails(400, "GET", "/features/van/history")
    table.ok("PATCH", "", {"history": "1h"})
    assert table.ok("GET", "")["history"] == 3600
    table.load("id,lon,lat,step\n" + "".join(f"van,1,1,{step}\n" for step in range(1100)))
    pages = [table.ok("GET", "/features/van/history?limit=300")]
    while pages[-1]["next"]:
        pages.append(table.ok("GET", f"/features/van/history?limit=300&cursor={pages[-1]['next']}"))
    assert max(len(page["features"]) for page in pages) == 300
    steps = [step for page in pages for step in page["features"]]
    assert [step["properties"]["step"] for step in steps] == list(range(1100))
    assert table.cli.lines("history", table.name, "van") == steps

    table.ok("PATCH", "", {"history": "100ms"})
    eventually(lambda: not table.ok("GET", "/features/van/history")["features"], "the track to age")
    table.ok("PATCH", "", {"history": "0"})
    assert table.ok("GET", "")["history"] is None


class Model:
    """Makes up the reports of vans and people on the equator, and works out their events by brute force.

    `expected` has a list for each watch, feature and other feature. An event names the reports that it is about.
    """

    ZONES = {"west": (-50, 250), "east": (150, 450)}
    DWELL, SILENCE, NEAR = 3600, 5400, 100

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.last, self.entered, self.pairs = {"vans": {}, "people": {}}, {}, set()
        self.expected = defaultdict(list)

    def report(self, table, name, metres):
        old = self.last[table].get(name)
        time = old["time"] + 60 * self.chance.choice([10, 20, 30, 60, 89, 90]) if old else MORNING
        new = self.last[table][name] = {"metres": metres, "time": time, "number": next(self.numbers)}
        if table == "vans":
            for zone in self.ZONES:
                self.judge_zone(zone, name, old, new)
        self.judge_pairs()
        return point(*east(metres), id=name, time=time, properties={"number": new["number"]})

    def judge_zone(self, zone, van, old, new):
        was_in, is_in = (zone, van) in self.entered, self.ZONES[zone][0] <= new["metres"] <= self.ZONES[zone][1]
        events = ["silent", "update"] if was_in and new["time"] - old["time"] >= self.SILENCE else []
        if is_in and not was_in:
            events.append("enter")
            self.entered[zone, van] = new["time"]
        elif was_in and not is_in:
            events.append("exit")
            del self.entered[zone, van]
        elif is_in and new["time"] - self.entered[zone, van] >= self.DWELL:
            events.append("dwell")
            self.entered[zone, van] = math.inf
        for event in events:
            self.expected[zone, van, None].append((event, new["number"], None))

    def judge_pairs(self):
        for (van, own), (person, other) in itertools.product(self.last["vans"].items(), self.last["people"].items()):
            is_near = abs(own["metres"] - other["metres"]) <= self.NEAR
            if is_near != ((van, person) in self.pairs):
                self.pairs ^= {(van, person)}
                event = "enter" if is_near else "exit"
                self.expected["close", van, person].append((event, own["number"], other["number"]))

    def wander(self, table, post, steps):
        """Each ends by leaving a post of the other table, so an event shows when all of its moves have been paired."""
        tracks = [[self.chance.randrange(-3, 10) * 60 for _ in range(steps)] for _ in range(6)]
        for track in tracks:
            track[-2] = post
        return [
            self.report(table, f"{table}-{number}", metres)
            for places in zip(*tracks, strict=True)
            for number, metres in enumerate(places)
        ]

    def park(self, name):
        """It has no time of its own, so its events come from timers."""
        number = next(self.numbers)
        self.expected["depot", name, None] = [(event, number, None) for event in ("enter", "dwell", "silent")]
        return point(1, 1, id=name, properties={"number": number})

    def count(self):
        return sum(map(len, self.expected.values()))

    def check(self, heard):
        found, versions = defaultdict(list), defaultdict(list)
        for one in heard:
            other = one.get("other", {"id": None, "properties": {"number": None}})
            numbers = one["new"]["properties"]["number"], other["properties"]["number"]
            found[one["watch"], one["id"], other["id"]].append((one["event"], *numbers))
            versions[one["id"], "other" in one].append(one["version"])
        for key in found.keys() | self.expected.keys():
            assert found[key] == self.expected.get(key), f"the events of {key} differ"
        assert all(own == sorted(own) for own in versions.values()), "a feature's events are out of order"


def assert_that_planted_faults_are_caught(model, heard):
    def places(watch):
        return [at for at, one in enumerate(heard) if one["watch"] == watch and one["id"] in ("vans-0", "parked-0-0")]

    def swapped(first, second):
        return [heard[{first: second, second: first}.get(at, at)] for at in range(len(heard))]

    for watch in ("west", "close", "depot"):
        first, *_, last = places(watch)
        for planted in (heard[:last] + heard[last + 1 :], [*heard, heard[last]], swapped(first, last)):
            with pytest.raises(AssertionError, match="differ"):
                model.check(planted)
    with pytest.raises(AssertionError, match="out of order"):
        model.check(sorted(heard, key=lambda one: one["watch"]))


def test_events_match_a_model_while_bridges_and_a_node_are_killed(tmp_path):
    seed = int(os.environ.get("FABRIQ_SEED") or random.randrange(1 << 32))
    print(f"FABRIQ_SEED={seed}")
    model = Model(seed)
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        nodes, geo = cluster.launch(3), geo_bridge(cluster.url)

        def start_bridges():
            return [stack.enter_context(Bridge(cluster.url, tmp_path)) for _ in range(2)]

        def start_import(table, features):
            path = tmp_path / f"{table}.json"
            path.write_text(lines_of(features))
            words = "import", table, path, "--request-timeout=50s"
            return stack.enter_context(geo.start(*words, stderr=subprocess.DEVNULL))

        def pushed():
            return json.loads(cluster.cli.ok("queue", "stats", "events", "--json", "--request-timeout=50s"))["pushed"]

        def finish(*imports):
            assert [one.wait(PATIENCE) for one in imports] == [0] * len(imports)
            eventually(lambda: pushed() >= model.count(), f"{model.count()} events", PATIENCE, every=0.1)

        def watch(table, name, *flags):
            geo.ok("watch", "add", table, "--queue=events", "--events=enter,exit", f"--name={name}", *flags)

        for zone, edges in Model.ZONES.items():
            west, east_edge = (east(metres)[0] for metres in edges)
            watch("vans", zone, f"--bbox={west},-1,{east_edge},1", "--dwell=60m", "--silence=90m")
        watch("vans", "close", "--near=people,100")
        watch("parked", "depot", "--bbox=0,0,2,2", "--dwell=200ms", "--silence=400ms")
        for queue in ("vans.changes", "people.changes", "parked.changes", "vans.bridge.turn", "parked.bridge.timers"):
            cluster.cli.ok("queue", "set", queue, "--lease=1s")
        bridges = start_bridges()
        posts = {"vans": 5000, "people": 9000}
        finish(start_import("people", [model.report("people", "post", posts["vans"])]))
        finish(start_import("vans", [model.report("vans", "post", posts["people"])]))
        finish(start_import("people", model.wander("people", posts["people"], steps=3)))

        for turn, (table, other) in enumerate(itertools.permutations(posts)):
            before = model.count()
            moving = start_import(table, model.wander(table, posts[table], steps=30))
            parking = start_import("parked", [model.park(f"parked-{turn}-{number}") for number in range(20)])
            at = before + model.chance.randrange(20, 200)
            eventually(lambda at=at: pushed() >= at, "the first events", PATIENCE, every=0.02)
            if table == "vans":
                node = model.chance.choice(nodes)
                node.kill()
            for bridge in bridges:
                bridge.process.kill()
            print(f"killed at {pushed()} of {model.count()} events")
            # The other side has less of a backlog, and must not be taken to have moved first.
            assert moving.wait(PATIENCE) == 0
            following = start_import(other, model.wander(other, posts[other], steps=4))
            bridges = start_bridges()
            if table == "vans":
                node.start()
            finish(following, parking)

        heard = cluster.cli.lines("pop", "events", "--all", "--request-timeout=50s")
    model.check(heard)
    assert_that_planted_faults_are_caught(model, heard)
