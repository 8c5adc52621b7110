"""An empty answer to a pop means that the queue is empty. A node that cannot know says so."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from calls import Api, fabriq, key_of
from harness import DevCluster, eventually


def open_pops(api):
    [line] = [line for line in api("GET", "/metrics").text.splitlines() if line.startswith("fabriq_open_pops ")]
    return float(line.split()[1])


def assert_unavailable(answer):
    assert answer.status == 503, answer
    assert answer.json()["error"]["code"] == "unavailable"


def test_a_waiting_pop_is_told_that_its_node_stops(tmp_path):
    with DevCluster(tmp_path, nodes=1) as cluster, ThreadPoolExecutor() as pool:
        api = Api(cluster.port, key_of(cluster.url))
        api.ok("PUT", "/v1/queues/q")
        poll = pool.submit(api, "POST", "/v1/queues/q/pop", {"wait": "25s"})
        eventually(lambda: open_pops(api) == 1, "the pop to wait")
        os.kill(cluster.info()["nodes"][0]["pid"], signal.SIGTERM)
        assert_unavailable(poll.result(15))


@pytest.fixture
def three(tmp_path):
    """A cluster, and a function that freezes all its nodes but the first."""
    with DevCluster(tmp_path, nodes=3) as cluster:
        others = [node["pid"] for node in cluster.info()["nodes"][1:]]
        try:
            yield cluster, lambda: [os.kill(pid, signal.SIGSTOP) for pid in others]
        finally:
            for pid in others:
                os.kill(pid, signal.SIGCONT)


def test_without_a_majority_no_pop_or_peek_is_answered_empty(three):
    cluster, freeze = three
    api, cli = Api(cluster.port, key_of(cluster.url)), fabriq(cluster.url)
    for queue in ("empty", "full"):
        api.ok("PUT", f"/v1/queues/{queue}")
    api.push("full", *({"body": "b", "key": str(key)} for key in range(100)))

    with ThreadPoolExecutor(16) as pool:
        answers = [pool.submit(api, "POST", "/v1/queues/empty/pop", {"wait": "4s"})]
        eventually(lambda: open_pops(api) == 1, "the pop to wait")
        freeze()
        for queue in ("empty", "full"):
            answers += [pool.submit(api, "POST", f"/v1/queues/{queue}/pop", {"wait": wait}) for wait in ("0s", "2s")]
            answers.append(pool.submit(api, "GET", f"/v1/queues/{queue}/messages"))
        assert "majority" in cli.fails("pop", "full", "--request-timeout=8s")
        for answer in answers:
            assert_unavailable(answer.result())
