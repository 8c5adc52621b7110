"""No route of a bridge passes over a member or a parameter, which may be meant to hold the request back."""

import json

import pytest
from jsonschema import Draft202012Validator
from websockets.exceptions import InvalidStatus

from bridges import WORLD, box, collection, point, receive, snapshot
from harness import ROOT

pytest_plugins = ["geo_fixtures"]

DESCRIPTION = json.loads((ROOT / "geo-bridge/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, item in DESCRIPTION["paths"].items()
    for method, operation in item.items()
    if path.startswith("/v1/") and not path.endswith("/feed") and method != "parameters"
}
STRANGE_MEMBERS = {"dry_run": True, "ttl": "1s", "version": 1, "max": None}
PARAMETERS = {"dry_run": "true", "ttl": "1s", "version": "1", "cursor": "1", "limit": "1", "from": "1h"}


def is_described(value, schema):
    schema = {"$ref": f"#/components/schemas/{schema}"} if isinstance(schema, str) else schema
    return Draft202012Validator({**schema, "components": DESCRIPTION["components"]}).is_valid(value)


def parameters_of(operation):
    return {each["name"] for each in operation.get("parameters", [])}


class Scene:
    """Something for each route to change: a dirty feature, its history and a watch."""

    def __init__(self, table):
        self.table = table
        table.ok("PATCH", "", {"history": "1h"})
        table.watch("yard", circle=[50, 50, 100])
        van = table.put("van", 1, 1)
        self.version = table.ok("POST", f"/features/van/edit?version={van['version']}", point(2, 2))["version"]

    def request(self, operation):
        """The method, path and body of a request that is good."""
        method, path, _ = OPERATIONS[operation]
        table = f"{self.table.name}-new" if operation == "createTable" else self.table.name
        name = {"addWatch": "gate", "removeWatch": "yard"}.get(operation, "van")
        query = f"?version={self.version}" if operation in ("editFeature", "saveFeature", "revertFeature") else ""
        bodies = {
            "writeFeatures": collection(point(3, 3, id="van")),
            "putFeature": point(3, 3),
            "editFeature": point(3, 3),
            "query": {"bbox": WORLD},
            "setTable": {"history": "2h"},
            "addWatch": {"circle": [60, 60, 100], "queue": self.table.queue},
        }
        return method, path.format(table=table, name=name) + query, bodies.get(operation)

    def state(self):
        table = self.table
        history = table.ok("GET", "")["history"], table.ok("GET", "/features/van/history")
        return table.api.ok("GET", "/v1/tables"), table.features(), table.ok("GET", "/watches"), history


@pytest.fixture
def scene(table):
    return Scene(table)


def test_the_bridge_serves_the_description_that_these_tests_follow(table):
    assert table.api.ok("GET", "/openapi.json") == DESCRIPTION


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_member_that_the_route_does_not_use_is_refused(table, scene, operation):
    (method, path, body), before = scene.request(operation), scene.state()
    schema = body and OPERATIONS[operation][2]["requestBody"]["content"]["application/json"]["schema"]
    for member, value in STRANGE_MEMBERS.items():
        strange = {**(body or {}), member: value}
        assert member in table.api.fails(400, method, path, strange)
        assert not schema or not is_described(strange, schema)
    assert scene.state() == before
    table.api.ok(method, path, body)
    assert not schema or is_described(body, schema)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_parameter_that_the_route_does_not_use_is_refused(table, scene, operation):
    (method, path, body), before = scene.request(operation), scene.state()
    for parameter in sorted(PARAMETERS.keys() - parameters_of(OPERATIONS[operation][2])):
        strange = f"{path}{'&' if '?' in path else '?'}{parameter}={PARAMETERS[parameter]}"
        assert parameter in table.api.fails(400, method, strange, body)
    assert scene.state() == before
    table.api.ok(method, path, body)


def test_an_unknown_member_of_one_feature_keeps_the_whole_collection_out(table):
    assert "ttl" in table.fails(400, "POST", "/features", collection(point(1, 1), point(2, 2, ttl="1s")))
    assert table.features() == {}


def test_a_name_in_the_body_must_be_that_of_the_path(table):
    assert "bus" in table.fails(400, "PUT", "/features/van", point(1, 1, id="bus"))
    assert "gate" in table.fails(400, "PUT", "/watches/yard", {"name": "gate", "bbox": WORLD, "queue": table.queue})
    assert (table.features(), table.watches()) == ({}, {})
    assert table.put("7", 1, 1, id=7)["id"] == "7"


def test_an_edit_refuses_a_time_that_it_would_not_set(table):
    van = table.put("van", 1, 1, time="2024-05-01T08:00:00Z")
    later = point(2, 2, time="2024-05-01T09:00:00Z")
    assert "time" in table.fails(400, "POST", f"/features/van/edit?version={van['version']}", later)
    assert table.features() == {"van": van}


def test_what_the_bridge_gave_out_may_be_put_back(table):
    van = table.ok("PUT", "/features/van?ttl=1h", point(1, 1, time="2024-05-01T08:00:00Z"))
    assert is_described(van, "NewFeature")
    edited = table.ok("POST", f"/features/van/edit?version={van['version']}", van | {"properties": {"load": 3}})
    assert table.ok("PUT", "/features/van", edited)["properties"] == {"load": 3}
    page = table.ok("POST", "/query", {"nearest": [0, 0, 1]})
    assert is_described(page, "NewCollection")
    assert "version" in table.ok("POST", "/features", page)["results"][0]

    table.watch("wide", polygons=box(-120, 10, 100, 20))
    [watch] = table.ok("GET", "/watches")["watches"]
    assert is_described(watch, "Watch")
    assert is_described(watch, "NewWatch")
    table.ok("PUT", "/watches/wide", watch)
    assert table.watches() == {"wide": watch}


@pytest.mark.parametrize(
    "members",
    [
        {"bbox": WORLD, "dwell": "5m", "silence": 0.7},
        {"bbox": WORLD, "dwell": 90, "events": ["dwell"]},
        {"near": {"metres": 50}},
        {"near": {"metres": 50, "pair_by": "order"}, "filter": {"state": "busy"}, "events": ["enter"]},
    ],
)
def test_a_watch_of_times_or_pairs_is_described_and_may_be_put_back(table, members):
    members = members | ({"near": members["near"] | {"table": table.name}} if "near" in members else {})
    assert is_described(members | {"queue": table.queue}, "NewWatch")
    table.watch("fleet", **members)
    [watch] = table.ok("GET", "/watches")["watches"]
    assert members.keys() <= watch.keys()
    assert is_described(watch, "Watch")
    table.ok("PUT", "/watches/fleet", watch)
    assert table.watches() == {"fleet": watch}


def test_a_watch_refuses_a_time_or_a_pairing_that_it_would_not_keep_to(table):
    near = {"table": table.name, "metres": 50}
    for named, members in [
        ("dwell", {"bbox": WORLD, "dwell": "soon"}),
        ("dwell", {"bbox": WORLD, "dwell": 0}),
        ("dwell", {"bbox": WORLD, "events": ["dwell"]}),
        ("silence", {"bbox": WORLD, "silence": -1}),
        ("silence", {"bbox": WORLD, "silence": "367d"}),
        ("silence", {"bbox": WORLD, "events": ["silent"]}),
        ("pair_by", {"bbox": WORLD, "pair_by": "order"}),
        ("bbox", {"near": near, "bbox": WORLD}),
        ("dwell", {"near": near, "dwell": "5m"}),
        ("silence", {"near": near, "silence": "5m"}),
        ("margin", {"near": near, "margin": 10}),
        ("enters and exits", {"near": near, "events": ["update"]}),
        ("filter", {"near": near | {"filter": {}}}),
        ("metres", {"near": near | {"metres": 0}}),
        ("metres", {"near": near | {"metres": 100_001}}),
    ]:
        assert named in table.fails(400, "PUT", "/watches/fleet", members | {"queue": table.queue})
    assert table.watches() == {}


def test_a_watch_keeps_clear_of_the_names_that_bridges_use(table):
    for suffix in ("timers", "turn", "moves", "places"):
        queue = f"{table.name}.bridge.{suffix}"
        assert queue in table.fails(400, "PUT", "/watches/fleet", {"bbox": WORLD, "queue": queue})
    near = {"table": f"{table.name}.stays", "metres": 50}
    table.fails(400, "PUT", "/watches/fleet", {"near": near, "queue": table.queue})
    assert table.watches() == {}


def test_a_history_refuses_a_span_or_a_page_that_it_cannot_read(table, scene):
    before = scene.state()
    for settings in ({}, {"history": None}, {"history": 30}, {"history": "long"}, {"history": "3661d"}):
        table.fails(400, "PATCH", "", settings)
    assert scene.state() == before
    for named, query in [("yesterday", "from=yesterday"), ("later", "to=later"), ("cursor", "cursor=1")]:
        assert named in table.fails(400, "GET", f"/features/van/history?{query}")
    table.fails(413, "GET", "/features/van/history?limit=10001")
    table.ok("DELETE", "/features/van")
    steps = table.ok("GET", "/features/van/history")["features"]
    assert [is_described(step, "PastFeature") for step in steps] == [True] * 3


def test_the_feed_refuses_a_parameter(table):
    with pytest.raises(InvalidStatus, match="400"), table.socket(query="?filter=buses"):
        pass


def test_a_viewport_with_an_unknown_member_is_refused_and_the_socket_takes_another(table):
    table.put("van", 1, 1)
    with table.socket(bbox=WORLD, limit=1) as socket:
        assert "limit" in receive(socket)["error"]["message"]
        socket.send(json.dumps({"bbox": WORLD}))
        assert snapshot(socket) == {"van"}
