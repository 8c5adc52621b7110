"""The HTTP API of real nodes, over plain HTTP, and the cluster that the tests share."""

import contextlib
import http.client
import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import calls
from harness import eventually
from nodes import PATIENCE, Cluster

STATUSES = {"invalid": 400, "forbidden": 403, "not_found": 404, "conflict": 409, "too_large": 413, "full": 429}


def at_once(*actions):
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: action(), actions))


def unique():
    return f"n{uuid.uuid4().hex[:12]}"


class Api(calls.Api):
    """One node as one key sees it. Paths that do not begin with a slash are under `/v1/`."""

    def __init__(self, node, key, headers=()):
        super().__init__(node.port, key)
        self.node, self.headers = node, dict(headers)

    def __call__(self, method, path, body=None, headers=()):
        path = path if path.startswith("/") else f"/v1/{path}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection(self.node.host, self.port, timeout=90)) as connection:
            headers = {"Authorization": f"Bearer {self.key}", **self.headers, **dict(headers)}
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            return calls.Answer(response.status, response.read().decode())

    def once(self, idempotency_key):
        return Api(self.node, self.key, {"Idempotency-Key": idempotency_key})

    def error(self, method, path, body=None):
        """The status and the error of a request that is certain to have failed."""
        answer = self(method, path, body)
        assert answer.status >= 400, answer
        error = answer.json()["error"]
        assert error["message"]
        assert error["outcome_unknown"] is False
        return {"status": answer.status, **error}

    def refuses(self, method, path, body=None):
        """The code of that error."""
        error = self.error(method, path, body)
        assert error["status"] == STATUSES[error["code"]]
        return error["code"]

    def refuses_each(self, cases):
        """Each case is a method, a path, a body and the code that it must get."""
        wrong = []
        for method, path, body, code in cases:
            answer = self(method, path, body)
            if answer.status != STATUSES[code] or answer.json()["error"]["code"] != code:
                wrong.append(f"{method} {path} {body!s:.200} gave {answer.status} {answer.text:.200}, not {code}")
        assert not wrong, "\n".join(wrong)

    def queue(self, **settings):
        """Makes a queue, and returns its name."""
        name = unique()
        self.ok("PUT", f"queues/{name}", settings)
        return name

    def topic(self, **settings):
        """Makes a topic, and returns its name."""
        name = unique()
        self.ok("PUT", f"topics/{name}", settings)
        return name

    def append(self, topic, messages):
        """Pushes the messages, and returns each with its id."""
        results = self.once(unique()).ok("POST", f"topics/{topic}/messages", {"messages": messages})["results"]
        return [message | {"id": result["id"]} for message, result in zip(messages, results, strict=True)]

    def ends(self, topic):
        return [[each["partition"], each["end"]] for each in self.ok("GET", f"topics/{topic}")["contents"]]

    def counts(self, queue, *names):
        stats = self.stats(queue)
        return tuple(stats[name] for name in names)

    def reaches(self, queue, **counts):
        """Waits until the queue has these counts."""
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.counts(queue, *counts) == tuple(counts.values()), "the counts", PATIENCE, 0.25)
        assert dict(zip(counts, self.counts(queue, *counts), strict=True)) == counts

    def leased(self, queue, body="in", **options):
        """Pushes a message, and pops it."""
        self.push(queue, {"body": body})
        (message,) = self.pop(queue, wait=30, **options)
        return message

    def drain(self, queue):
        """Pops and acks until the queue has nothing ready, and returns the messages."""
        drained = []
        while messages := self.pop(queue, max=1000):
            self.settle(queue, "ack", *messages)
            drained += messages
        return drained

    def bodies(self, queue):
        return sorted(message["body"] for message in self.drain(queue))


class SharedCluster(Cluster):
    def api(self, number=0):
        return Api(self.nodes[number], calls.key_of(self.url))

    def key(self, **scopes):
        """A new `ID:SECRET` with each scope on its list of names, once every node knows it."""
        rights = [{"scope": scope, "name": name} for scope, names in scopes.items() for name in names]
        made = self.api().ok("POST", "keys", {"name": unique(), "rights": rights})
        key = f"{made['id']}:{made['secret']}"
        eventually(lambda: all(Api(node, key)("GET", "key").status == 200 for node in self.nodes), "the key to spread")
        return key

    def mend(self):
        """Undoes whatever has been done to the nodes."""
        for node in self.nodes:
            if node.is_running():
                node.process.send_signal(signal.SIGCONT)
            else:
                node.start().serving()
        for api in map(self.api, range(len(self.nodes))):
            eventually(lambda api=api: api("GET", "cluster").json().get("healthy"), "a healthy cluster", PATIENCE, 0.1)
