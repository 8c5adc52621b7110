"""A follower whose disk stops answering takes no more memory for it, and the status names it."""

import shutil
import subprocess

from harness import need, peak_memory_mib, stop
from nodes import Cluster


def test_a_stalled_follower_stays_small_is_named_and_catches_up(tmp_path):
    need(shutil.which("strace"), "strace")
    with Cluster(tmp_path, shards=1) as cluster:
        nodes = cluster.launch(3)
        cluster.cli.ok("queue", "create", "q")
        status = cluster.healthy(*nodes)
        leader = next(node["address"] for node in status["nodes"] if node["id"] == status["shards"][0]["leader"])
        other, stalled = (node for node in nodes if node.address != leader)
        stall = ["strace", "-f", "-o", "/dev/null", "--trace=fdatasync", "--inject=fdatasync:delay_enter=600s"]
        with subprocess.Popen([*stall, "-p", str(stalled.process.pid)], stderr=subprocess.PIPE) as tracer:
            try:
                need(b"attached" in tracer.stderr.readline(), "the right to trace a process")
                before = peak_memory_mib(stalled.process)
                cluster.fill("q", 200, width=1_000_000)

                def names_it(status):
                    return any(stalled.address in problem and "disk" in problem for problem in status["problems"])

                assert not cluster.status_when(other, names_it, "the status to name the stalled disk")["healthy"]
                assert peak_memory_mib(stalled.process) - before < 50
            finally:
                stop(tracer)
        cluster.healthy(*nodes)
