"""Each method and each declared exception."""

import math
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from geospatial.ttypes import Feature, InvalidFeature, NotFound, Point, Rectangle, Unavailable

from features import CLEAN, DIRTY, HERE, THERE, WORLD, changed, geojson, rectangle
from harness import eventually
from programs import PATIENCE, Bridge, Node


def test_a_created_feature_is_clean_and_has_its_cell(client):
    created = client.createFeature(Point(90, 45), "bus")
    assert created == Feature("13" + "0" * 15, created.id, Point(90, 45), CLEAN, "bus")
    assert client.getFeature(created.id) == created


def test_equal_features_get_ids_of_their_own(client):
    assert len({client.createFeature(HERE, "bus").id for _ in range(3)}) == 3


def test_an_edit_is_dirty_until_the_earlier_feature_is_sent_again(client):
    created, far = client.createFeature(HERE, "old"), client.createFeature(THERE, "")
    edited = changed(created, point=THERE, state=DIRTY, payload="new", grid="ignored")
    assert client.updateFeature(edited) is True
    assert client.getFeature(created.id) == changed(edited, grid=far.grid)
    assert client.updateFeature(created) is True
    assert client.getFeature(created.id) == created


def test_an_update_without_a_state_is_clean(client):
    created = client.createFeature(HERE, "old")
    assert client.updateFeature(changed(created, state=DIRTY))
    assert client.updateFeature(Feature(id=created.id, point=HERE, payload="new"))
    assert client.getFeature(created.id) == changed(created, payload="new")


def test_a_deleted_feature_stays_gone(client):
    created = client.createFeature(HERE, "bus")
    assert client.deleteFeature(Feature(id=created.id)) is True
    assert client.deleteFeature(created) is False
    assert [client.updateFeature(changed(created, state=state)) for state in (CLEAN, DIRTY)] == [False, False]
    with pytest.raises(NotFound) as raised:
        client.getFeature(created.id)
    assert raised.value.message


def test_writers_that_race_all_succeed_and_one_wins(bridge, client):
    created = client.createFeature(HERE, "")
    versions = [changed(created, payload=str(n), state=[CLEAN, DIRTY][n % 2]) for n in range(4)]
    with ThreadPoolExecutor(len(versions)) as pool:
        assert all(pool.map(lambda version: bridge.client().updateFeature(version), versions))
    assert client.getFeature(created.id) in versions


PAYLOADS = {
    "empty": "",
    "text": 'a "quoted" \\ line\r\n\tand another\0',
    "unicode": "Zürich 東京 🚌 \u2028\ufeff\uffff",
    "empty object": "{}",
    "object": '{"route":14,"stops":[{"a":null}]}',
    "unsorted and spaced": '{ "b" : 1,\t"a" : 2 }',
    "padded": ' {"a":1} ',
    "several lines": '{\n"a": 1\r}\n',
    "repeated member": '{"a":1,"a":2}',
    "numbers": '{"a":1.10,"b":1E2,"c":-0,"d":123456789012345678901234567890}',
    "number beyond a double": '{"a":1e999}',
    "escapes": r'{"a":"\u00e9\/\ud83d\ude8c"}',
    "half a surrogate": r'{"a":"\ud800"}',
    "like wrapped text": '{"payload":"bus"}',
    "like wrapped text, spaced": '{"payload": "bus"}',
    "like a wrapped object": r'{"payload":"{\"payload\":\"bus\"}"}',
    "like a wrapped number": '{"payload":1}',
    "array": "[1, 2]",
    "JSON string": '"bus"',
    "null": "null",
    "broken object": '{"a":',
    "object and more": '{"a":1},"version":0',
    "deep": '{"a":' * 500 + "1" + "}" * 500,
    "longest text": "x" * (30_000 - len('{"payload":""}')),
    "longest object": '{"a":"' + "x" * (30_000 - len('{"a":""}')) + '"}',
}


@pytest.mark.parametrize("payload", PAYLOADS.values(), ids=PAYLOADS)
def test_a_payload_comes_back_exactly(bridge, client, payload):
    created, edited = client.createFeature(HERE, payload), client.createFeature(HERE, payload)
    assert client.updateFeature(changed(edited, state=DIRTY))
    found = [created, client.getFeature(created.id), *client.getFeaturesInRect(WORLD)]
    assert [feature.payload for feature in found] == [payload] * 4
    assert bridge.http("GET", f"/features/{created.id}")["state"] == "clean"


@pytest.mark.parametrize("point", [(-180, -90), (180, 90), (0, 0), (0.1 + 0.2, 5e-324)], ids=str)
def test_a_point_comes_back_exactly(client, point):
    created = client.createFeature(Point(*point), "")
    assert [feature.point for feature in client.getFeaturesInRect(WORLD)] == [Point(*point)] == [created.point]


def test_a_rectangle_holds_its_boundary_and_may_cross_180_degrees(client):
    places = {"west": (179, 10), "east": (-179, -10), "middle": (0, 0), "north": (179, 10.001), "far": (100, 0)}
    for name, point in places.items():
        client.createFeature(Point(*point), name)

    def inside(*sides):
        return sorted(feature.payload for feature in client.getFeaturesInRect(rectangle(*sides)))

    assert inside(179, -10, -179, 10) == ["east", "west"]
    assert inside(-179, -10, 179, 10) == ["east", "far", "middle", "west"]
    assert inside(50, -10, -50, 10) == ["east", "far", "west"]
    assert inside(0, 0, 0, 0) == ["middle"]
    assert inside(1, 1, 2, 2) == []


def test_a_rectangle_gives_10_000_features_and_refuses_more(node):
    with Bridge(node) as bridge:
        client = bridge.client()
        client.createFeature(THERE, "one too many")
        for row in range(10):
            features = [geojson(Point(column / 1000, row)) for column in range(1000)]
            bridge.http("POST", "/features", {"type": "FeatureCollection", "features": features})
        assert len({feature.id for feature in client.getFeaturesInRect(rectangle(0, 0, 1, 10))}) == 10_000
        with pytest.raises(InvalidFeature):
            client.getFeaturesInRect(WORLD)
        bridge.http("DELETE")


def test_a_rectangle_with_over_16_mib_of_payloads_is_refused(node):
    with Bridge(node) as bridge:
        for row in range(3):
            features = [geojson(Point(column / 1000, row), payload="x" * 29_000) for column in range(200)]
            bridge.http("POST", "/features", {"type": "FeatureCollection", "features": features})
        assert len(bridge.client().getFeaturesInRect(rectangle(0, 0, 1, 1))) == 400
        with pytest.raises(InvalidFeature):
            bridge.client().getFeaturesInRect(WORLD)
        bridge.http("DELETE")


BAD_POINTS = [None, Point(), Point(x=1), Point(180.01, 0), Point(0, -90.01), Point(math.nan, 0), Point(0, math.inf)]
INVALID = {
    **{f"create at {at}": lambda c, _, at=at: c.createFeature(at, "") for at in BAD_POINTS},
    **{f"move to {at}": lambda c, f, at=at: c.updateFeature(changed(f, point=at)) for at in BAD_POINTS},
    **{f"corner {at}": lambda c, _, at=at: c.getFeaturesInRect(Rectangle(Point(0, 90), at)) for at in BAD_POINTS},
    "create too large": lambda c, _: c.createFeature(HERE, PAYLOADS["longest text"] + "x"),
    "update too large": lambda c, f: c.updateFeature(changed(f, payload="x" * 65_536)),
    "unknown state": lambda c, f: c.updateFeature(changed(f, state=3, payload="new")),
    "get without an id": lambda c, _: c.getFeature(None),
    "update without an id": lambda c, f: c.updateFeature(changed(f, id=None)),
    "update with a long id": lambda c, f: c.updateFeature(changed(f, id="x" * 513)),
    "delete without an id": lambda c, f: c.deleteFeature(changed(f, id=None)),
    "update nothing": lambda c, _: c.updateFeature(None),
    "delete nothing": lambda c, _: c.deleteFeature(None),
    "no rectangle": lambda c, _: c.getFeaturesInRect(None),
    "top below bottom": lambda c, _: c.getFeaturesInRect(rectangle(0, 10, 10, 0)),
}


@pytest.mark.parametrize("call", INVALID.values(), ids=INVALID)
def test_an_invalid_request_changes_nothing_and_keeps_the_connection(client, call):
    created = client.createFeature(HERE, "bus")
    with pytest.raises(InvalidFeature) as raised:
        call(client, created)
    assert raised.value.message
    assert client.getFeaturesInRect(WORLD) == [created]


def test_every_method_is_unavailable_while_the_cluster_is(tmp_path):
    def failure(method, *arguments):
        try:
            getattr(bridge.client(), method)(*arguments)
        except Unavailable as unavailable:
            return unavailable

    with Node(tmp_path) as node:
        with Bridge(node, table="buses") as patient:
            kept, created = (patient.client().createFeature(HERE, "bus") for _ in range(2))
        with Bridge(node, "--request-timeout", "5s", table="buses") as bridge, ThreadPoolExecutor(5) as pool:
            # A shard's first write needs a session, and fails for certain without one. These reach every shard.
            for _ in range(40):
                eventually(lambda: not failure("createFeature", HERE, ""), "the bridge to reach the node", PATIENCE)
            node.pause()
            # A write that waits behind another to its shard is never sent, so the creation has no such company.
            calls = [("createFeature", HERE, ""), ("getFeature", kept.id), ("getFeaturesInRect", WORLD)]
            failures = list(pool.map(lambda call: failure(*call), calls))
            failures += pool.map(lambda method: failure(method, created), ["updateFeature", "deleteFeature"])
            assert all(failure and failure.message for failure in failures)
            create, get, search, _, _ = failures
            assert (create.outcome_unknown, get.outcome_unknown, search.outcome_unknown) == (True, False, False)

            node.process.send_signal(signal.SIGCONT)
            eventually(lambda: not failure("getFeature", kept.id), "the node to answer again", PATIENCE)
