"""Thrift, HTTP and watches see the same features."""

import json

import pytest
from geospatial.ttypes import Feature, NotFound, Point

from features import CLEAN, DIRTY, HERE, THERE, WORLD, changed, geojson, rectangle
from harness import FABRIQ
from programs import Bridge


@pytest.mark.parametrize(
    ("payload", "properties"),
    [('{"route": 14}', {"route": 14}), ("bus", {"payload": "bus"}), ("{\n}", {"payload": "{\n}"})],
)
def test_http_reads_what_thrift_wrote(bridge, client, payload, properties):
    created = client.createFeature(HERE, payload)
    found = bridge.http("GET", f"/features/{created.id}")
    del found["version"]
    assert found == geojson(HERE, **properties) | {"id": created.id, "cell": created.grid, "state": "clean"}
    assert client.deleteFeature(created)
    bridge.http("GET", f"/features/{created.id}", status=404)


def test_thrift_reads_what_http_wrote(bridge, client):
    put = bridge.http("PUT", "/features/bus-7", geojson(HERE, route=14))
    assert client.getFeature("bus-7") == Feature(put["cell"], "bus-7", HERE, CLEAN, '{"route":14}')
    edit = bridge.http("POST", f"/features/bus-7/edit?version={put['version']}", geojson(THERE, payload="text"))
    assert client.getFeature("bus-7") == Feature(edit["cell"], "bus-7", THERE, DIRTY, "text")
    bridge.http("DELETE", "/features/bus-7")
    with pytest.raises(NotFound):
        client.getFeature("bus-7")


def test_http_reverts_to_what_was_there_before_the_first_thrift_edit(bridge, client):
    created = client.createFeature(HERE, '{ "b": 1.0, "a": 2 }')
    for payload in ("first", "second"):
        assert client.updateFeature(changed(created, point=THERE, state=DIRTY, payload=payload))
    edited = bridge.http("GET", f"/features/{created.id}")
    assert edited["state"] == "dirty"
    bridge.http("POST", f"/features/{created.id}/revert?version={edited['version']}")
    assert client.getFeature(created.id) == created


def test_a_rectangle_finds_what_a_query_does(bridge, client):
    for x in range(-180, 180, 30):
        client.createFeature(Point(x, x / 3), json.dumps({"x": x}))
    for sides in ([-100, -20, 100, 90], [100, -55, -100, 90]):
        page = bridge.http("POST", "/query", {"bbox": sides})
        assert page["features"]
        assert [found.id for found in client.getFeaturesInRect(rectangle(*sides))] == [
            found["id"] for found in page["features"]
        ]
    assert len(bridge.http("POST", "/query", {"bbox": [-180, -90, 180, 90], "filter": {"x": 30}})["features"]) == 1


def test_a_watch_hears_each_write(node):
    def heard():
        notification = json.loads(node.run(FABRIQ, "pop", "depot", "--wait", "50s").stdout)
        assert notification["id"] == created.id
        return notification["event"], notification["reason"]

    with Bridge(node) as bridge:
        client = bridge.client()
        created = client.createFeature(THERE, "bus")
        bridge.http("PUT", "/watches/depot", {"bbox": [150, -34, 152, -33], "queue": "depot"})
        assert heard()[0] == "enter"
        client.updateFeature(changed(created, state=DIRTY, payload="tram"))
        assert heard() == ("update", "changed")
        client.updateFeature(changed(created, point=HERE))
        assert heard() == ("exit", "moved")
        client.updateFeature(created)
        assert heard() == ("enter", "moved")
        client.deleteFeature(created)
        assert heard() == ("exit", "deleted")
        created = client.createFeature(THERE, "bus")
        assert heard() == ("enter", "created")


def test_a_move_exits_one_watch_before_it_enters_another(node):
    with Bridge(node) as bridge:
        for name, place in [("there", THERE), ("here", HERE)]:
            bridge.http("PUT", f"/watches/{name}", {"circle": [place.x, place.y, 10], "queue": "zones"})
        client = bridge.client()
        client.updateFeature(changed(client.createFeature(HERE, "bus"), point=THERE))
        lines = node.run(FABRIQ, "pop", "zones", "--count", "3", "--wait", "50s").stdout.splitlines()
    heard = [(notification["event"], notification["watch"]) for notification in map(json.loads, lines)]
    assert heard == [("enter", "here"), ("exit", "here"), ("enter", "there")]


def test_a_missing_table_is_made_and_no_other_is_seen(node):
    with Bridge(node) as first:
        assert first.http("GET")["features"] == 0
        first.http("DELETE")
        created = first.client().createFeature(HERE, "bus")
        assert first.http("GET")["features"] == 1
    with Bridge(node) as other, Bridge(node, table=first.table) as again:
        assert other.client().getFeaturesInRect(WORLD) == []
        assert other.client().deleteFeature(created) is False
        assert again.client().getFeaturesInRect(WORLD) == [created]
