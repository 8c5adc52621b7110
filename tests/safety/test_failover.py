"""A node that is lost causes elections, which the log explains. One that is only busy or far away causes none."""

import contextlib
import os
import signal
import subprocess

import pytest

from harness import eventually, free_ports, stop
from nodes import Cluster
from relay import relay


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, shards=32) as cluster:
        yield cluster


def work_without_an_election(cluster):
    elections = cluster.settled()
    for _ in range(5):
        assert cluster.fill("q", 20_000, width=200) == cluster.drain("q")
    assert cluster.elections() == elections


def test_busy_cores_cause_no_election(cluster):
    cluster.launch(3)
    with contextlib.ExitStack() as burners:
        for _ in range(2 * min(len(os.sched_getaffinity(0)), 8)):
            burners.callback(stop, subprocess.Popen(["timeout", "300", "sh", "-c", "while :; do :; done"]))
        work_without_an_election(cluster)


def test_a_round_trip_of_20_ms_causes_no_election(cluster):
    ports = free_ports(6, cluster.host)
    with contextlib.ExitStack() as relays:
        for own, public in zip(ports[:3], ports[3:], strict=True):
            relays.enter_context(relay((cluster.host, public), (cluster.host, own), delay=0.01))
            cluster.plan("--advertise", f"{cluster.host}:{public}", port=own)
        nodes = cluster.launch()
        work_without_an_election(cluster)
        commits = [[node.metric(f"fabriq_commit_seconds_{part}") for node in nodes] for part in ("sum", "count")]
        assert sum(commits[0]) / sum(commits[1]) > 0.015, "the delay was not felt"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_log_says_why_leaders_have_changed(cluster, fault):
    lost, *others = cluster.launch(3)
    cluster.settled()
    sent = cluster.fill("q", 100)
    lost.process.send_signal(fault)
    assert cluster.drain("q") == sent

    def logged(*parts):
        return any(all(part in line for part in parts) for node in others for line in node.log().splitlines())

    eventually(lambda: logged("elected to lead", "shard", lost.address, "stopped answering"), "the election's reason")
    lost.kill()
    lost.start()
    eventually(lambda: logged("handing", "shard", lost.address, "the placement prefers it"), "the move's reason", 60)
