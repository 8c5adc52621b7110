"""An empty answer to a pop means that the queue is empty. A node that cannot know says so."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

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


def freeze(pid):
    def is_frozen():
        return all("(stopped)" in status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status"))

    os.kill(pid, signal.SIGSTOP)
    eventually(is_frozen, "every thread to stop")


def test_no_pop_or_peek_that_begins_without_a_majority_is_answered_empty(tmp_path):
    with DevCluster(tmp_path, nodes=3) as cluster, ThreadPoolExecutor(8) as pool, ExitStack() as thaw:
        api, answers = Api(cluster.port, key_of(cluster.url)), []
        for queue in ("empty", "full"):
            api.ok("PUT", f"/v1/queues/{queue}")
        api.push("full", *({"body": "b", "key": str(key)} for key in range(100)))
        for node in cluster.info()["nodes"][1:]:
            thaw.callback(os.kill, node["pid"], signal.SIGCONT)
            freeze(node["pid"])

        for queue in ("empty", "full"):
            answers += [pool.submit(api, "POST", f"/v1/queues/{queue}/pop", {"wait": wait}) for wait in ("0s", "2s")]
            answers.append(pool.submit(api, "GET", f"/v1/queues/{queue}/messages"))
        assert "majority" in fabriq(cluster.url).fails("pop", "full", "--request-timeout=10s")
        for answer in answers:
            assert_unavailable(answer.result())
