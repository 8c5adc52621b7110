"""A push that causes far more work than it has bytes slows down, and a limit holds however many nodes take pushes."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from calls import key_of
from harness import peak_memory_mib
from nodes import Cluster

LONG = "FABRIQ_LONG" in os.environ


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, shards=32) as cluster:
        cluster.launch(3)
        yield cluster


def messages(count, fields):
    return "".join(json.dumps({"body": str(number).ljust(100), **fields(number)}) + "\n" for number in range(count))


@pytest.mark.parametrize(
    ("fields", "count"),
    [(lambda n: {"key": str(n)}, 20_000), (lambda n: {"delay": 600 + n}, 20_000 if LONG else 4_000)],
    ids=["keyed", "delayed"],
)
def test_a_wide_topic_takes_little_memory_causes_no_election_and_holds_up_no_other_queue(
    cluster, tmp_path, fields, count
):

    def ok(method, path, body=None):
        answer = cluster.nodes[0].call(method, path, key_of(cluster.url), body)
        assert answer.status < 300, answer
        return answer.json() if answer.text else None

    def subscribe(number):
        ok("PUT", f"/v1/queues/q{number}")
        ok("PUT", f"/v1/topics/wide/subscriptions/q{number}")

    ok("PUT", "/v1/topics/wide")
    ok("PUT", "/v1/queues/other")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(subscribe, range(256)))
    elections = cluster.settled()

    (tmp_path / "messages").write_text(messages(count, fields))
    flags = ["--jsonl", "--file", tmp_path / "messages"]
    with cluster.cli.start("push", "wide", *flags, stderr=subprocess.PIPE) as push:
        while push.poll() is None:
            cluster.cli.ok("push", "other", "x", "--request-timeout", "5s")
            assert cluster.cli.ok("pop", "other", "--request-timeout", "5s") == "x\n"
        assert push.returncode == 0, push.stderr.read()

    stats = ok("GET", "/v1/queues/q255")
    assert stats["ready"] + stats["delayed"] == count
    assert cluster.elections() == elections
    assert max(peak_memory_mib(node.process) for node in cluster.nodes) < 500 / 1.049


def test_a_limit_holds_within_a_tenth_across_the_nodes(cluster):
    cluster.settled()
    cluster.cli.ok("queue", "create", "q", "--max-messages", 1000)
    keyed = messages(1000, lambda number: {"key": str(number)})
    with ThreadPoolExecutor(6) as pool:
        pushes = list(pool.map(lambda _: cluster.cli.run("push", "q", "--jsonl", feed=keyed), range(6)))
    assert all(push.returncode == 0 or b"full" in push.stderr for push in pushes)
    assert 1000 <= len(cluster.drain("q")) <= 1100
