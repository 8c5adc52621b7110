"""Runs the programs and calls their HTTP APIs, as a user does."""

import http.client
import json
import os
import subprocess
from typing import NamedTuple
from urllib.parse import urlsplit

from harness import BRIDGE, FABRIQ


class Program:
    """`fabriq` or `geo-bridge`, with `url` in FABRIQ_URL."""

    def __init__(self, path, url):
        self.path, self.env = path, os.environ | ({"FABRIQ_URL": url} if url else {})

    def start(self, *args, **options):
        return subprocess.Popen([self.path, *map(str, args)], env=self.env, **options)

    def run(self, *args, feed=b"", timeout=60):
        feed = feed.encode() if isinstance(feed, str) else feed
        return subprocess.run(
            [self.path, *map(str, args)], env=self.env, input=feed, capture_output=True, timeout=timeout
        )

    def ok(self, *args, **options):
        """What a command that succeeds prints."""
        done = self.run(*args, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def fails(self, *args, **options):
        """What a command that fails says of it."""
        done = self.run(*args, **options)
        assert done.returncode > 0, f"{args} ended with {done.returncode}: {done.stdout} {done.stderr}"
        return done.stderr.decode()

    def lines(self, *args, **options):
        """The JSON on each line of the output."""
        return [json.loads(line) for line in self.ok(*args, **options).splitlines()]


def fabriq(url):
    return Program(FABRIQ, url)


def geo_bridge(url):
    return Program(BRIDGE, url)


class Answer(NamedTuple):
    status: int
    text: str

    def json(self):
        return json.loads(self.text)


def call(port, method, path, key=None, body=None, host="127.0.0.1", timeout=30, headers=()):
    """One plain HTTP request. `key` is `ID:SECRET`, and a `body` that is not bytes is sent as JSON."""
    headers = dict(headers) | ({"Authorization": f"Bearer {key}"} if key else {})
    if body is not None and not isinstance(body, bytes):
        body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
    connection = http.client.HTTPConnection(host, port, timeout=timeout)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.read().decode())
    finally:
        connection.close()


def key_of(url):
    """The `ID:SECRET` in a cluster's URL."""
    return urlsplit(url.strip()).netloc.partition("@")[0]


class Api:
    """The HTTP API on a port, as one key sees it."""

    def __init__(self, port, key, host="127.0.0.1"):
        self.port, self.key, self.host = port, key, host

    def __call__(self, method, path, body=None, headers=()):
        return call(self.port, method, path, self.key, body, self.host, headers=headers)

    def ok(self, method, path, body=None, headers=()):
        """The JSON, if any, of a request that succeeds."""
        answer = self(method, path, body, headers)
        assert answer.status < 300, answer
        return answer.json() if answer.text else None

    def fails(self, status, method, path, body=None):
        """What a request that fails with this status is told."""
        answer = self(method, path, body)
        assert answer.status == status, (method, path, body, answer)
        return answer.json()["error"]["message"]

    def stats(self, queue):
        return self.ok("GET", f"/v1/queues/{queue}")

    def push(self, queue, *messages):
        results = self.ok("POST", f"/v1/queues/{queue}/messages", {"messages": messages})["results"]
        assert all("id" in result for result in results), results

    def pop(self, queue, **options):
        return self.ok("POST", f"/v1/queues/{queue}/pop", options)["messages"]

    def settle(self, queue, verb, *messages, **options):
        """Acks, nacks or renews messages that were popped."""
        body = {"receipts": [message["receipt"] for message in messages], **options}
        assert self.ok("POST", f"/v1/queues/{queue}/{verb}", body)["results"] == [{}] * len(messages)
