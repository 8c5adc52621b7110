"""A node whose disk cannot hold its data keeps its reserve, says so, and goes on when it has room."""

import contextlib
import os
import shutil
import threading

import pytest

from calls import geo_bridge
from harms import segments
from harness import FABRIQ, eventually
from namespaces import namespaces
from nodes import PATIENCE, Cluster

BACKLOG_MB = 160


class SmallDisk:
    """A file system that only this node has. Within a `with` block it notes the least that was free."""

    def __init__(self, inside, node, size_mib, reserve_mib):
        self.inside, self.node, self.mount_point = inside, node, node.directory
        self.reserve_mib, self.least_free_mib, self.done = reserve_mib, size_mib, threading.Event()
        self.watcher = threading.Thread(target=self.watch)
        self.mount_point.mkdir()
        inside.run("mount", "-t", "tmpfs", "-o", f"size={size_mib}m", "none", self.mount_point)
        node.program, node.directory = [*inside.enter, FABRIQ], inside.seen_inside(self.mount_point)
        node.flags += ["--disk-reserve", f"{reserve_mib}MiB"]

    def __enter__(self):
        self.watcher.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.watcher.join()

    def watch(self):
        while not self.done.wait(0.005):
            self.least_free_mib = min(self.least_free_mib, shutil.disk_usage(self.node.directory).free >> 20)

    def resize(self, size_mib):
        self.inside.run("mount", "-o", f"remount,size={size_mib}m", self.mount_point)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, shards=16) as cluster:
        yield cluster
    shutil.rmtree(tmp_path)


@pytest.fixture
def small_disk(cluster):
    """Plans a node on a small disk."""
    with namespaces() as inside, contextlib.ExitStack() as disks:
        yield lambda size_mib, reserve_mib: disks.enter_context(
            SmallDisk(inside, cluster.plan(), size_mib, reserve_mib)
        )


def assert_waits_and_then_catches_up(cluster, disk):
    first, small = cluster.nodes[0], disk.node

    def says_why():
        assert small.is_running(), small.log()
        problems = (cluster.status(first) or {}).get("problems", [])
        return any(small.address in problem and "waits for disk space" in problem for problem in problems)

    eventually(says_why, "the status to say why the node waits", PATIENCE)
    small.kill()
    small.start().serving()
    eventually(says_why, "the status to say so again", PATIENCE)
    for _ in range(20):
        cluster.cli.ok("push", "q", "meanwhile")
    assert disk.least_free_mib >= disk.reserve_mib

    disk.resize(1024)
    assert cluster.healthy(*cluster.nodes)["copies"] == 3
    assert cluster.cli.lines("queue", "stats", "q", "--json")[0]["ready"] == BACKLOG_MB + 20


def test_a_node_that_joins_with_too_small_a_disk_waits_above_its_reserve(cluster, small_disk):
    [first] = cluster.launch(1)
    cluster.fill("q", BACKLOG_MB, width=1_000_000)
    cluster.plan().start("--join", first.address)
    disk = small_disk(size_mib=128, reserve_mib=64)
    disk.node.start("--join", first.address)
    assert_waits_and_then_catches_up(cluster, disk)


def test_a_node_that_has_missed_more_than_its_disk_holds_waits_above_its_reserve(cluster, small_disk):
    cluster.plan()
    # From this reserve on, a node stops as far above it as by default. With less, catching up may borrow from it.
    disk = small_disk(size_mib=232, reserve_mib=128)
    cluster.launch(1)
    disk.node.stop()
    cluster.fill("q", BACKLOG_MB, width=1_000_000)
    disk.node.start()
    assert_waits_and_then_catches_up(cluster, disk)


def test_no_compaction_fills_a_disk_that_has_less_room_than_a_table_takes(cluster, small_disk):
    disk = small_disk(size_mib=1024, reserve_mib=32)
    [node] = cluster.launch()

    def store(count):
        # The ids are random so that every flushed file overlaps the others, and the values so that none shrinks.
        rows = [f"id{os.urandom(8).hex()},{row % 180},{row % 80},x{os.urandom(14_000).hex()}" for row in range(count)]
        geo_bridge(cluster.url).ok("import", "t", "-", feed="\n".join(["id,lon,lat,value", *rows]))

    def flush():
        node.stop()
        cluster.healthy(node.start())

    store(2500)
    # A backup has every shard write its rows, which a start would otherwise do only after the disk has shrunk.
    cluster.cli.ok("backup", cluster.directory / "backup")
    flush()
    # A compaction that has begun on the large disk must end on it.
    used = []

    def is_at_rest():
        used.append(shutil.disk_usage(node.directory).used >> 20)
        return len(used) > 20 and len(set(used[-20:])) == 1 and len(segments(node)) <= 3

    eventually(is_at_rest, "the disk to come to rest", PATIENCE, every=0.1)
    disk.resize((shutil.disk_usage(node.directory).used >> 20) + 48)
    # Eight flushed files set off a compaction of them all.
    for _ in range(9):
        store(5)
        flush()
    assert disk.least_free_mib >= disk.reserve_mib / 2
