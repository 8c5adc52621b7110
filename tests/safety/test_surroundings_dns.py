"""Nodes and clients that know each other by name link although the name server is slow, or has gone."""

import subprocess
import sys
from pathlib import Path

import pytest

from calls import Program
from harness import FABRIQ
from namespaces import namespaces
from nodes import Cluster


class NamedCluster(Cluster):
    def answer_in(self, seconds):
        staged = self.directory / "delay.new"
        staged.write_text(str(seconds))
        staged.replace(self.directory / "delay")


@pytest.fixture
def cluster(tmp_path):
    """Three nodes with names, on a network of their own whose only name server is the test's."""
    with namespaces(network=True) as inside, NamedCluster(tmp_path) as cluster:
        for name, text in {"resolv.conf": "nameserver 127.0.0.1\n", "nsswitch.conf": "hosts: dns\n"}.items():
            (tmp_path / name).write_text(text)
            inside.run("mount", "--bind", tmp_path / name, f"/etc/{name}")
        if Path("/run/nscd").is_dir():
            inside.run("mount", "-t", "tmpfs", "none", "/run/nscd")
        cluster.answer_in(0)
        launcher = inside.launcher(FABRIQ, tmp_path)
        cluster.enter, cluster.client = inside.enter, lambda url: Program(launcher, url)
        for number in range(3):
            node = cluster.plan()
            node.program, node.flags = [launcher], ["--advertise", f"node{number}.test:{node.port}"]
        server = [sys.executable, Path(__file__).with_name("name_server.py"), cluster.host, tmp_path / "delay"]
        with subprocess.Popen([*inside.enter, *server], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline()
                cluster.launch()
                yield cluster
            finally:
                process.kill()


def test_restarted_nodes_link_and_serve_when_a_lookup_takes_over_a_second(cluster):
    sent = cluster.fill("q", 10)
    cluster.kill()
    cluster.answer_in(1.2)
    cluster.healthy(*[node.start() for node in cluster.nodes], within=30)
    by_name = cluster.nodes[0].url()
    assert "node0.test" in by_name
    assert sorted(cluster.client(by_name).ok("pop", "q", "--count", 10).split()) == sent


def test_nodes_keep_the_last_address_of_a_peer_while_the_name_server_is_silent(cluster):
    first, second, third = cluster.nodes
    cluster.answer_in("never")
    third.stop()
    cluster.status_when(first, lambda status: not all(node["alive"] for node in status["nodes"]), "a node to be missed")
    # This one has names of its own to go by, so that only the others depend on what they remember.
    hosts, switch = cluster.directory / "hosts", cluster.directory / "files-only.conf"
    hosts.write_text(f"{cluster.host} node0.test node1.test node2.test\n")
    switch.write_text("hosts: files\n")
    mounts = f'mount --bind {hosts} /etc/hosts; mount --bind {switch} /etc/nsswitch.conf; exec "$@"'
    third.program = [*cluster.enter, "unshare", "--mount", "sh", "-ec", mounts, "sh", FABRIQ]
    third.start()
    cluster.healthy(third, first, second, within=30)
    cluster.healthy(first, second, third, within=30)
