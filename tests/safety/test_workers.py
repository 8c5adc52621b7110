"""A node runs its shards on as many threads as it is told, and that number may change from one start to the next."""

import json
from pathlib import Path

from calls import fabriq
from nodes import Cluster


def worker_threads(node):
    names = (task.read_text().strip() for task in Path(f"/proc/{node.process.pid}/task").glob("*/comm"))
    return sorted(name for name in names if name.startswith("worker-"))


def test_keys_keep_their_order_while_the_number_of_workers_changes(tmp_path):
    with Cluster(tmp_path, shards=32) as cluster:
        [node] = cluster.launch(1)
        cluster.cli.ok("queue", "create", "q")
        counts = [4, 1, 3]
        for turn, workers in enumerate(counts):
            node.kill()
            node.start("--workers", workers).serving()
            lines = (json.dumps({"body": f"{key} {turn}", "key": str(key)}) for key in range(2000))
            cluster.cli.ok("push", "q", "--jsonl", feed="\n".join(lines))
            assert worker_threads(node) == [f"worker-{number}" for number in range(workers) if workers > 1]

        turns = {}
        for line in cluster.cli.ok("pop", "q", "--all").splitlines():
            key, turn = map(int, line.split())
            turns.setdefault(key, []).append(turn)
        assert turns == {key: list(range(len(counts))) for key in range(2000)}


def test_no_workers_are_refused(tmp_path):
    place = ["--data-dir", tmp_path, "--listen", "127.0.0.1:1", "--secret-file", tmp_path / "secret"]
    assert "from 1 to" in fabriq(None).fails("serve", *place, "--workers", 0)
