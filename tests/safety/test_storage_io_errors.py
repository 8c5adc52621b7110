"""A disk that fails for a moment may stop a node, and never makes it give up its data."""

import contextlib
import re
import shutil
import subprocess

import pytest

from harms import spoil, tear_log
from harness import FABRIQ, eventually, need, stop
from nodes import PATIENCE, Cluster

CALLS = {"open": "openat", "read": "read,pread64", "stat": "%%stat", "write": "pwritev,pwritev2", "sync": "fdatasync"}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A stopped node with every kind of file, and the messages that it holds."""
    need(shutil.which("strace"), "strace")
    with Cluster(tmp_path_factory.mktemp("stopped"), shards=1) as cluster:
        [node] = cluster.launch(1)
        sent = cluster.fill("q", 2, width=1_000_000) + cluster.fill("q", 1, width=2000)
        # An orderly stop flushes the rows.
        node.stop()
        cluster.healthy(node.start())
        sent.append("the last that was confirmed")
        cluster.cli.ok("push", "q", sent[-1])
    return cluster, sorted(sent)


@pytest.fixture
def cluster(stopped, tmp_path):
    """A copy of that node."""
    original, _ = stopped
    with Cluster(tmp_path) as cluster:
        cluster.host, cluster.secret_file = original.host, original.secret_file
        cluster.url, cluster.cli = original.url, original.cli
        shutil.copytree(original.nodes[0].directory, cluster.plan(port=original.nodes[0].port).directory)
        yield cluster


def strace(node, pattern, call, times=""):
    """The command that fails such calls on the node's files, and the file in which it tells of them."""
    paths = [f"--trace-path={path}" for path in node.directory.glob(pattern)]
    assert paths, f"the node has no {pattern}"
    trace, calls = node.directory.with_suffix(".trace"), CALLS[call]
    return ["strace", "-f", "-o", trace, *paths, f"--trace={calls}", f"--inject={calls}:error=EIO{times}"], trace


def start_failing(node, pattern, call, times=""):
    """Starts the node while such calls fail, and ends it. Returns whether it came to serve, and whether any failed."""
    command, trace = strace(node, pattern, call, times)
    # With -D the node is this process's child, and the tracer ends with it.
    node.program = [*command, "-D", "--seccomp-bpf", FABRIQ]
    has_served = node.start().comes_up()
    node.kill()
    node.program = [FABRIQ]
    eventually(lambda: re.search(rf"^{node.process.pid} +\+\+\+", trace.read_text(), re.MULTILINE), "the trace to end")
    return has_served, "INJECTED" in trace.read_text()


@contextlib.contextmanager
def failing(node, pattern, call):
    command, _ = strace(node, pattern, call)
    with subprocess.Popen([*command, "-p", str(node.process.pid)], stderr=subprocess.PIPE) as tracer:
        try:
            need(b"attached" in tracer.stderr.readline(), "the right to trace a process")
            yield
        finally:
            stop(tracer)


@pytest.mark.parametrize(
    ("pattern", "call", "request_"),
    [
        ("db/*.segment", "write", ["push", "other", "in doubt"]),
        ("db/*.segment", "sync", ["push", "other", "in doubt"]),
        ("db/*.segment", "read", ["queue", "peek", "q"]),
    ],
    ids=["writing the log", "syncing the log", "reading bodies"],
)
def test_a_node_that_an_io_error_stopped_starts_again_with_its_data(stopped, cluster, pattern, call, request_):
    [node] = cluster.nodes
    cluster.healthy(node.start())
    cluster.cli.ok("queue", "create", "other")
    with failing(node, pattern, call), cluster.cli.start(*request_, stdout=subprocess.DEVNULL) as client:
        node.process.wait(PATIENCE)
        client.kill()
    assert "Input/output error" in node.log()
    assert node.set_aside() == []
    cluster.healthy(node.start())
    assert cluster.drain("q") == stopped[1]


@pytest.mark.parametrize("times", [":when=1", ""], ids=["once", "throughout"])
@pytest.mark.parametrize(
    ("pattern", "call"),
    [
        ("node.json", "stat"),
        ("db/CURRENT", "read"),
        ("db/MANIFEST-*", "read"),
        ("db/*.log", "read"),
        ("db/*.log", "stat"),
        ("db/*.sst", "open"),
        ("db/*.sst", "read"),
        ("db/*.sst", "stat"),
        ("db/*.segment", "open"),
        ("db/*.segment", "read"),
        ("db/*.segment", "stat"),
    ],
)
def test_an_io_error_during_a_start_sets_nothing_aside(stopped, cluster, pattern, call, times):
    [node] = cluster.nodes
    _, has_failed = start_failing(node, pattern, call, times)
    assert has_failed
    assert (node.set_aside(), "is damaged" in node.log()) == ([], False)
    cluster.healthy(node.start().serving())
    assert cluster.drain("q") == stopped[1]


def test_an_unreadable_watermark_does_not_make_damage_of_a_torn_write(stopped, cluster):
    [node] = cluster.nodes
    tear_log(node)
    start_failing(node, "watermark", "read")
    assert node.set_aside() == []
    cluster.healthy(node.start().serving())
    assert cluster.drain("q") == stopped[1]


@pytest.mark.parametrize("nth", [1, 2, 3])
def test_an_unreadable_watermark_does_not_hide_the_loss_of_a_confirmed_write(cluster, nth):
    [node] = cluster.nodes
    spoil(node, b"the last that was confirmed")
    has_served, _ = start_failing(node, "watermark", "read", f":when={nth}")
    assert not has_served
    assert not node.start().comes_up()
    assert "is damaged" in node.log()
