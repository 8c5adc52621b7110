"""A polygon's edges are straight between their longitudes, as in RFC 7946, in a query, a watch and a viewport."""

import pytest

from bridges import box, notifications, polygon, receive, snapshot

pytest_plugins = ["geo_fixtures"]

PLACES = {
    "chicago": (-87.6, 41.9),
    "rome": (12.5, 41.9),
    "seoul": (127, 37.6),
    "suva": (178.4, -18.1),
    "apia": (-171.8, -13.8),
    "lusaka": (28.3, -15.4),
    "vostok": (106.8, -78.5),
}
CUT = {
    "type": "MultiPolygon",
    "coordinates": [box(w, -25, e, -5)["coordinates"] for w, e in [(170, 180), (-180, -165)]],
}
HOLED = {
    "type": "Polygon",
    "coordinates": box(170, -25, 195, -5)["coordinates"] + box(185, -15, 190, -10)["coordinates"],
}
SHAPES = {
    "wider than half the earth": (box(-120, 30, 70, 50), {"chicago", "rome"}),
    "270 degrees wide": (box(-135, 30, 135, 50), {"chicago", "rome", "seoul"}),
    "past 180": (box(170, -25, 195, -5), {"suva", "apia"}),
    "past -180": (box(-190, -25, -165, -5), {"suva", "apia"}),
    "wholly past 180": (box(260, 30, 280, 50), {"chicago"}),
    "with a hole past 180": (HOLED, {"suva"}),
    "cut at 180": (CUT, {"suva", "apia"}),
    "wide and ending on 180": (box(-120, -25, 180, -5), {"suva", "lusaka"}),
    "of the full width": (box(-180, -25, 180, -5), {"suva", "apia", "lusaka"}),
    "along a pole": (polygon((-170, -90), (170, -90), (170, -70), (0, -70), (-170, -70)), {"vostok"}),
}


@pytest.fixture
def table(table):
    table.load("id,lon,lat\n" + "".join(f"{name},{lon},{lat}\n" for name, (lon, lat) in PLACES.items()))
    return table


@pytest.mark.parametrize(("shape", "inside"), SHAPES.values(), ids=SHAPES)
def test_every_door_finds_the_same_places_in_a_polygon(cli, table, shape, inside):
    assert table.features(polygons=shape).keys() == inside
    assert {found["id"] for found in table.cli.lines("query", table.name, "--polygons", table.file(shape))} == inside
    with table.socket(polygons=shape) as socket:
        assert snapshot(socket) == inside
    table.watch("by-http", polygons=shape)
    table.cli.ok("watch", "add", table.name, "--queue", table.queue, "--polygons", table.file(shape))
    expected = {("enter", watch, place) for watch in ("by-http", "polygon 1") for place in inside}
    assert set(notifications(cli, table.queue, len(expected))) == expected
    assert [(watch["polygons"], "edges" in watch) for watch in table.watches().values()] == [(shape, False)] * 2


AMBIGUOUS = {
    "a jump": box(170, -25, -165, -5),
    "a jump from a corner on 180": polygon((170, -25), (180, -25), (-165, -25), (-165, -5), (180, -5), (170, -5)),
    "a corner on the far side of 180": polygon((-175, -20), (-170, -15), (-175, -10), (180, -15)),
    "a ring round a pole": polygon((-135, -70), (-45, -70), (45, -70), (135, -70)),
}


@pytest.mark.parametrize("shape", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_an_edge_that_may_be_meant_to_cross_180_is_refused_with_advice(table, shape):
    with table.socket(polygons=shape) as socket:
        refusals = [receive(socket).get("error", {}).get("message", "")]
    refusals += [
        table.fails(400, "POST", "/query", {"polygons": shape}),
        table.fails(400, "PUT", "/watches/w", {"polygons": shape, "queue": table.queue}),
        table.cli.fails("query", table.name, "--polygons", table.file(shape)),
        table.cli.fails("watch", "add", table.name, "--queue", table.queue, "--polygons", table.file(shape)),
    ]
    assert all("ambiguous" in refusal and "past it" in refusal for refusal in refusals), refusals
    assert table.watches() == {}


def test_no_new_watch_takes_the_shortest_edges(table):
    watch = {"polygons": box(-120, 30, 70, 50), "queue": table.queue, "edges": "shortest"}
    assert "edges" in table.fails(400, "PUT", "/watches/w", watch)


def test_only_a_corner_may_lie_past_180_and_none_past_360(table):
    table.fails(400, "POST", "/query", {"polygons": box(350, 0, 361, 5)})
    table.fails(400, "PUT", "/features/van", {"type": "Point", "coordinates": [185, 0]})
    assert table.features(bbox=[170, -25, -165, -5]).keys() == {"suva", "apia"}
