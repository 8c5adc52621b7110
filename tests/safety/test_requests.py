"""No route of a node's API passes over a member or a parameter, which may be meant to hold the request back."""

import json

import pytest

from harness import ROOT

DESCRIPTION = json.loads((ROOT / "fabriq-server/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, item in DESCRIPTION["paths"].items()
    for method, operation in item.items()
    if path.startswith("/v1/") and method != "parameters"
}
WATCH = {"name": "w", "definition": "d", "ranges": []}


def resolved(part):
    if "$ref" not in part:
        return part
    *_, kind, name = part["$ref"].split("/")
    return resolved(DESCRIPTION["components"][kind][name])


def members_of(operation):
    if "requestBody" not in operation:
        return set()
    schema = resolved(resolved(operation["requestBody"])["content"]["application/json"]["schema"])
    return {name for form in [schema, *schema.get("oneOf", [])] for name in resolved(form).get("properties", {})}


def parameters_of(operation):
    return {each["name"] for each in map(resolved, operation.get("parameters", [])) if each["in"] == "query"}


def strangers(names_of, operation):
    """A name that no route takes, and those that only other routes take."""
    known = {name for *_, other in OPERATIONS.values() for name in names_of(other)}
    return ["pretend", *sorted(known - names_of(operation))]


class Scene:
    """Something for each route to change: a ready, a leased and a dead message, topics, a group, a table and a key."""

    def __init__(self, api, queue):
        self.api, self.queue, self.dead, self.topic = api, queue, f"{queue}-dead", f"{queue}-topic"
        api.ok("PUT", f"/v1/queues/{self.dead}")
        api.ok("PUT", f"/v1/queues/{queue}-spare")
        api.ok("PATCH", f"/v1/queues/{queue}", {"max_attempts": 1, "dead_letter": self.dead})
        api.ok("PUT", f"/v1/topics/{self.topic}")
        api.ok("PUT", f"/v1/topics/{self.topic}/subscriptions/{queue}")
        self.retained = f"{queue}-retained"
        api.ok("PUT", f"/v1/topics/{self.retained}", {"partitions": 1})
        api.ok("POST", f"/v1/topics/{self.retained}/messages", {"body": "b"})
        self.reader = {"topic": self.retained, "reader": "r"}
        api.ok("POST", f"/v1/groups/{queue}/commit", self.reader | {"positions": [{"partition": 0, "offset": 0}]})
        api.push(queue, *[{"body": "b"}] * 3)
        self.schedule = {"cron": "@yearly", "to": queue, "body": "b"}
        api.ok("PUT", f"/v1/schedules/{queue}", self.schedule)
        api.settle(queue, "nack", *api.pop(queue))
        (self.leased,) = api.pop(queue, lease="1h")
        self.receipts = [self.leased["receipt"]]
        (self.ready,) = api.ok("GET", f"/v1/queues/{queue}/messages")["messages"]
        self.new_key = {"name": queue, "rights": [{"scope": "pop", "prefix": queue}]}
        self.key = api.ok("POST", "/v1/keys", self.new_key)["id"]
        self.table = f"{queue}-table"
        api.ok("PUT", f"/v1/tables/{self.table}", {"kind": "test"})
        self.writes = {"writes": [{"key": "k", "value": "v"}]}
        api.ok("POST", f"/v1/tables/{self.table}/rows", self.writes)
        api.ok("POST", f"/v1/tables/{self.table}/watches", {"watches": [WATCH]})

    def request(self, operation):
        """The method, path and body of a request that is good."""
        method, path, _ = OPERATIONS[operation]
        names = {
            "createQueue": f"{self.queue}-new",
            "createTopic": f"{self.queue}-new",
            "createSchedule": f"{self.queue}-new",
            "deleteQueue": f"{self.queue}-spare",
            "redrive": self.dead,
            "createTable": f"{self.queue}-new",
            "setTopic": self.retained,
            "readTopic": self.retained,
        }
        name = names.get(operation, {"topics": self.topic, "tables": self.table}.get(path.split("/")[2], self.queue))
        subscriber = f"{self.queue}-spare" if operation == "subscribe" else self.queue
        outputs = [{"to": self.queue, "body": "b"}]
        bodies = {
            "setQueue": {"paused": True},
            "push": {"body": "b"},
            "publish": {"body": "b"},
            "setTopic": {"partitions": 2},
            "commit": self.reader | {"positions": [{"partition": 0, "offset": 1}]},
            "leaveGroup": self.reader,
            "resetGroup": {"topic": self.retained, "to": "latest"},
            "ack": {"receipts": self.receipts},
            "nack": {"receipts": self.receipts},
            "renew": {"receipts": self.receipts, "lease": "1h"},
            "release": {"receipts": self.receipts},
            "start": {"receipts": self.receipts},
            "cancelPop": {"pop": "lost"},
            "ackAndPush": {"receipt": self.receipts[0], "outputs": outputs},
            "pushPart": {"receipt": self.receipts[0], "outputs": outputs, "progress": 1},
            "createTable": {"kind": "test"},
            "writeRows": self.writes,
            "addWatches": {"watches": [WATCH | {"name": "new"}]},
            "endWatches": {"ids": [0]},
            "forgetWatches": {"ids": [0]},
            "setCluster": {"copies": 3},
            "createKey": self.new_key,
            "moveMessages": {"to": f"{self.queue}-spare"},
            "deleteMessages": {"state": "ready"},
            "correctMessage": {"body": "c"},
            "rescheduleMessage": {"delay": "1h"},
            "createSchedule": self.schedule,
            "importMessages": {"from_sqs": "http://127.0.0.1:1/1/q", "access_key_id": "a", "secret_access_key": "b"},
            "applyManifest": {"toml": f"[queues.{self.queue}-new]"},
        }
        message = self.leased if operation == "releaseMessage" else self.ready
        chosen = message["id"] if "/messages/" in path else self.key
        path = path.format(name=name, queue=subscriber, id=chosen, node="127.0.0.1:1", watch="w", group=self.queue)
        return method, path + ("?key=k" if operation == "getRow" else ""), bodies.get(operation)

    def state(self):
        queues = self.api.ok("GET", f"/v1/queues?prefix={self.queue}")["queues"]
        queues = [{**queue, "oldest_age_ms": None} for queue in queues]
        messages = self.api.ok("POST", f"/v1/queues/{self.queue}/search")
        table = f"/v1/tables/{self.table}"
        rest = self.api.ok("GET", f"{table}/rows?key=k"), self.api.ok("GET", f"{table}/watches")
        group = self.api.ok("GET", f"/v1/groups/{self.queue}")
        return (
            queues,
            messages,
            rest,
            group,
            *(self.api.ok("GET", f"/v1/{kind}") for kind in ("topics", "schedules", "keys")),
        )

    def assert_is_good(self, operation):
        answer = self.api(*self.request(operation))
        refusal = {"removeNode": 404, "importMessages": 403, "showWebhookSecret": 404}.get(operation)
        assert answer.status == refusal if refusal else answer.status < 300, answer


@pytest.fixture
def scene(api, queue):
    return Scene(api, queue)


def test_the_node_serves_the_description_that_these_tests_follow(api):
    assert api.ok("GET", "/openapi.json") == DESCRIPTION


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_member_that_the_route_does_not_use_is_refused(api, scene, operation):
    (method, path, body), before = scene.request(operation), scene.state()
    assert "pretend" in api.fails(400, method, path, {**(body or {}), "pretend": True})
    for member in strangers(members_of, OPERATIONS[operation][2]):
        for value in (10, None):
            assert member in api.fails(400, method, path, {**(body or {}), member: value})
    assert scene.state() == before
    scene.assert_is_good(operation)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_parameter_that_the_route_does_not_use_is_refused(api, scene, operation):
    (method, path, body), before = scene.request(operation), scene.state()
    for parameter in strangers(parameters_of, OPERATIONS[operation][2]):
        for query in (f"{parameter}=10", parameter):
            assert parameter in api.fails(400, method, f"{path}{'&' if '?' in path else '?'}{query}", body)
    assert scene.state() == before
    scene.assert_is_good(operation)


def test_an_unknown_member_deep_in_a_body_is_refused(api, scene):
    before = scene.state()
    for path in (f"/v1/queues/{scene.queue}/messages", f"/v1/topics/{scene.topic}/messages"):
        assert "ttl" in api.fails(400, "POST", path, {"messages": [{"body": "a"}, {"body": "b", "ttl": 5}]})
        assert "key" in api.fails(400, "POST", path, {"messages": [{"body": "a"}], "key": "for all"})
    right = {"scope": "pop", "prefix": "", "except": scene.queue}
    assert "except" in api.fails(400, "POST", "/v1/keys", {"name": scene.queue, "rights": [right]})
    assert scene.state() == before


@pytest.mark.parametrize("body", [b"dry_run=true", b"[]", b"true"])
def test_a_body_that_is_no_json_object_is_refused(api, queue, body):
    api.push(queue, {"body": "b"})
    api.fails(400, "POST", f"/v1/queues/{queue}/purge", body)
    assert api.stats(queue)["ready"] == 1


def test_settings_may_be_put_back_as_they_were_read_but_not_under_another_name(api, queue):
    settings = api.stats(queue)["settings"]
    api.ok("PATCH", f"/v1/queues/{queue}", settings)
    assert api.stats(queue)["settings"] == settings
    assert "name" in api.fails(400, "PATCH", f"/v1/queues/{queue}", settings | {"name": f"{queue}-renamed"})


def test_a_line_with_a_field_that_push_does_not_use_is_refused(cli, api, queue):
    for field in ("id", "lease", "attempt"):
        assert field in cli.fails("push", queue, "--jsonl", feed=json.dumps({"body": "b", field: "7"}))
    assert api.stats(queue)["pushed"] == 0
