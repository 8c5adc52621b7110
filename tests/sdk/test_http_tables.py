"""Tables, their watches and their changes in the HTTP API, as a user of curl meets them."""

from functools import partial

import pytest

from api import Api, at_once, unique
from harness import eventually

LAST = 2**64 - 1


class Table:
    def __init__(self, api):
        self.api, self.name = api, unique()
        self.path, self.changes = f"tables/{self.name}", f"{self.name}.changes"
        assert api("PUT", self.path, {"kind": "counts"}).status == 204

    def write(self, *writes):
        return self.api.ok("POST", f"{self.path}/rows", {"writes": writes})["results"]

    def outcomes(self, *writes):
        return [result["outcome"] for result in self.write(*writes)]

    def get(self, escaped_key):
        return self.api.ok("GET", f"{self.path}/rows?key={escaped_key}")["row"]

    def scan(self, **options):
        keys = []
        while True:
            page = self.api.ok("POST", f"{self.path}/scan", options)
            assert len(page["rows"]) <= options.get("limit", 1000)
            keys += [row["key"] for row in page["rows"]]
            if page["next"] is None:
                return keys
            options["cursor"] = page["next"]

    def watch(self, name, **more):
        watch = {"name": name, "definition": "all", "ranges": [[0, str(LAST)]], **more}
        return self.api("POST", f"{self.path}/watches", {"watches": [watch]}).status

    def watches(self, query=""):
        return self.api.ok("GET", f"{self.path}/watches{query}")

    def next_change(self):
        (message,) = self.api.pop(self.changes, wait=30, lease=60)
        self.api.settle(self.changes, "ack", message)
        return message["change"]


@pytest.fixture
def table(api):
    return Table(api)


def test_a_table_is_made_listed_and_deleted(api, table):
    def listed():
        return [each["kind"] for each in api.ok("GET", "tables")["tables"] if each["name"] == table.name]

    api.ok("PUT", table.path, {"kind": "counts"})
    assert api.refuses("PUT", table.path, {"kind": "other"}) == "conflict"
    assert listed() == ["counts"]
    table.write({"key": "a", "value": "1"})
    assert api.ok("GET", table.path)["rows"] == 1
    api.ok("DELETE", table.path)
    assert listed() == []
    for request in [("GET", table.path), ("GET", f"{table.path}/rows?key=a"), ("POST", f"{table.path}/scan", {})]:
        assert api.refuses(*request) == "not_found"


def test_a_row_keeps_its_bytes_and_all_64_bits(table):
    (result,) = table.write({"key": "a/b &é", "value_base64": "/wA=", "index": LAST, "time": str(LAST - 1), "ttl": 600})
    row = table.get("a%2Fb%20%26%C3%A9")
    expected = {"key": "a/b &é", "value_base64": "/wA=", "index": str(LAST), "time": str(LAST - 1)}
    assert row.items() >= (expected | {"version": result["version"]}).items()
    table.write({"key": "a/b &é", "value": "x" * 65536, "keep_expiry": True})
    kept = table.get("a%2Fb%20%26%C3%A9")
    assert (len(kept["value"]), kept["expires_at"], kept.get("index")) == (65536, row["expires_at"], None)
    assert table.get("a") is None


def test_each_write_has_its_own_outcome(table):
    put = {"key": "a", "value": "no"}
    (first,) = table.write(put | {"if_version": 0, "time": 10})
    assert table.write(put | {"if_version": 0}) == [{"outcome": "conflict", "version": first["version"]}]
    assert table.outcomes(
        put | {"time": 9},
        put | {"at": "2200-01-01T00:00:00Z"},
        {"key": "absent", "delete": True},
        put | {"value": "yes", "if_version": first["version"]},
    ) == ["outdated", "ahead", "conflict", "done"]
    assert table.get("a")["value"] == "yes"


def test_a_scan_pages_through_its_ranges(table):
    table.write({"key": "unindexed", "value": ""}, *({"key": f"r{n}", "value": "", "index": n} for n in range(999)))
    assert table.scan() == [f"r{n}" for n in range(999)]
    assert table.scan(ranges=[[3, 9], ["20", "24"]], limit=5) == [f"r{n}" for n in [*range(3, 10), *range(20, 25)]]


@pytest.mark.parametrize(("rows", "keys"), [(30, 30), (600, 1)], ids=["many rows", "one row many times"])
def test_the_same_key_at_all_nodes_at_once_writes_once(api, nodes, table, rows, keys):
    assert table.watch("all") == 204
    writes = [{"key": f"r{n % keys}", "value": str(n)} | ({"if_version": 0} if n < keys else {}) for n in range(rows)]
    key = unique()
    tries = [partial(node.once(key).ok, "POST", f"{table.path}/rows", {"writes": writes}) for node in nodes]
    first, *others = at_once(*tries)
    assert {result["outcome"] for result in first["results"]} == {"done"}
    assert others == [first] * 2
    table.write({"key": "r0", "value": "later"})
    assert tries[2]() == first
    assert table.get("r0")["value"] == "later"
    assert api.counts(table.changes, "pushed") == (rows + 1,)


def test_tries_that_are_at_different_parts_of_a_long_request_write_once(api, nodes, table):
    assert table.watch("all") == 204
    request = ("POST", f"{table.path}/rows", {"writes": [{"key": "a", "value": str(n)} for n in range(600)]})
    for rounds in range(1, 13):
        key = unique()
        at_once(*(partial(node.once(key).ok, *request) for node in nodes * 2))
        assert api.counts(table.changes, "pushed") == (600 * rounds,)


def test_a_watch_makes_each_write_a_change(table):
    table.write({"key": "a", "value": "1", "index": 7})
    assert table.watch("all") == 204
    steps = [
        (None, "restamped", "1", "1"),
        ({"value": "2", "index": 7}, "written", "1", "2"),
        ({"delete": True}, "deleted", "2", None),
        ({"value": "3", "index": 7, "ttl": 0.2}, "written", None, "3"),
        (None, "expired", "3", None),
    ]
    versions = []
    for write, *expected in steps:
        if write:
            table.write({"key": "a", **write})
        change = table.next_change()
        assert [change["cause"], *(change[side] and change[side]["value"] for side in ("old", "new"))] == expected
        assert change["stamp"] == table.watches()["version"]
        versions.append(change["version"])
    assert versions == sorted(set(versions))


def test_watches_are_added_ended_and_forgotten(api, table, queue):
    assert [table.watch("one", target=queue) for _ in range(2)] == [204, 204]
    assert table.watch("one", target=queue, definition="other") == 409
    binary = {"name": "two", "definition_base64": "/wA=", "ranges": [[1, 2]]}
    api.ok("POST", f"{table.path}/watches", {"watches": [binary]})
    listing = table.watches()
    one, two = sorted(listing["watches"], key=lambda watch: watch["name"])
    assert listing["is_complete"]
    assert (one["target"], one["definition"], two["definition_base64"]) == (queue, "all", "/wA=")
    assert not one["ended"]

    api.ok("DELETE", f"{table.path}/watches/one")
    (ended,) = table.watches(f"?since={listing['version']}")["watches"]
    assert ended["id"] == one["id"]
    assert ended["ended"] > listing["version"]
    api.ok("POST", f"{table.path}/end-watches", {"ids": [two["id"]], "note": "enough"})
    (noted,) = table.watches(f"?since={ended['changed']}")["watches"]
    assert (noted["name"], noted["note"]) == ("two", "enough")

    eventually(lambda: api.ok("GET", table.path)["settled_version"] >= noted["changed"], "the backfills", within=60)
    api.ok("POST", f"{table.path}/forget-watches", {"ids": [one["id"], two["id"]]})
    assert table.watches()["watches"] == []
    table.write({"key": "a", "value": "1", "index": 1})
    assert api.counts(table.changes, "pushed") == (0,)


def bad_requests():
    put, watch = {"key": "a", "value": "no"}, {"name": "w", "definition": "d", "ranges": [[0, 1]]}
    changes = [{"key": ""}, {"key": 7}, {"value": 7}, {"value": None}, {"value_base64": "AA=="}, {"delete": True}]
    changes += [{"index": index} for index in (-1, 1.5, LAST + 1, "x")]
    changes += [{"if_version": "x"}, {"at": "noon"}, {"ttl": -1}, {"keep_expiry": "yes"}, {"colour": "red"}]
    for body in [{}, {"writes": put}, {"writes": [put], "more": 1}, *({"writes": [put | each]} for each in changes)]:
        yield "POST", "/rows", body, "invalid"
    for writes in [[put] * 1001, [put | {"value": "x" * 65537}], [put | {"key": "x" * 513}]]:
        yield "POST", "/rows", {"writes": writes}, "too_large"
    for query in ["/rows", "/rows?key=", "/rows?key=a&more=1", "/watches?since=x"]:
        yield "GET", query, None, "invalid"
    for body in [
        {"ranges": [[1]]},
        {"ranges": [1, 2]},
        {"cursor": "?"},
        {"limit": "x"},
        {"a": 1},
    ]:
        yield "POST", "/scan", body, "invalid"
    yield "POST", "/scan", {"ranges": [[2 * n, 2 * n] for n in range(65)]}, "too_large"
    for change in [{"name": ""}, {"definition": 7}, {"definition_base64": "AA=="}, {"ranges": [[-1, 1]]}, {"more": 1}]:
        yield "POST", "/watches", {"watches": [watch | change]}, "invalid"
    yield "DELETE", "/watches/absent", None, "not_found"
    for route in ("/end-watches", "/forget-watches"):
        yield from [("POST", route, body, "invalid") for body in [{}, {"ids": ["x"]}, {"ids": [1], "more": 1}]]
    yield "POST", "/end-watches", {"ids": [1], "note": "x" * 129}, "too_large"
    yield from [("PUT", "", body, "invalid") for body in [{"kind": 7}, {"kind": "counts", "more": 1}]]


def test_bad_input_is_refused_and_changes_nothing(api, table):
    api.refuses_each((method, table.path + route, body, code) for method, route, body, code in bad_requests())
    assert api.ok("GET", table.path)["rows"] == 0
    assert table.watches()["watches"] == []


def test_each_call_needs_its_right(cluster, api, table, queue):
    Table(api)
    callers = {scope: Api(api.node, cluster.key(**{scope: [table.name]})) for scope in ("push", "pop", "admin")}
    watch = {"name": "w", "definition": "d", "ranges": [[0, 1]]}
    requests = [
        ("push", "POST", f"{table.path}/rows", {"writes": [{"key": "a", "value": "1"}]}),
        ("pop", "GET", f"{table.path}/rows?key=a", None),
        ("pop", "POST", f"{table.path}/scan", {}),
        ("pop", "GET", f"{table.path}/watches", None),
        ("admin", "POST", f"{table.path}/watches", {"watches": [watch]}),
        ("admin", "POST", f"queues/{table.changes}/pop", {}),
        ("admin", "DELETE", f"{table.path}/watches/w", None),
        ("admin", "POST", f"{table.path}/end-watches", {"ids": [1]}),
        ("admin", "POST", f"{table.path}/forget-watches", {"ids": [1]}),
        ("admin", "PUT", table.path, {"kind": "counts"}),
    ]
    for needed, *request in requests:
        for scope in {"push", "pop"} - {needed}:
            assert callers[scope].refuses(*request) == "forbidden"
        callers[needed].ok(*request)
    aimed = {"watches": [watch | {"name": "aimed", "target": queue}]}
    assert callers["admin"].refuses("POST", f"{table.path}/watches", aimed) == "forbidden"
    assert callers["push"].refuses("DELETE", table.path) == "forbidden"
    assert [each["name"] for each in callers["pop"].ok("GET", "tables")["tables"]] == [table.name]
