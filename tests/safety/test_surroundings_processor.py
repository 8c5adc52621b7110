"""On an x86 processor that lacks what RocksDB is built for, fabriq says so and does not crash."""

import platform
import shutil

import pytest

from calls import Program
from harness import FABRIQ, need
from nodes import Cluster

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds need no such instructions")

# The default of many hypervisors has neither, and Nehalem has only SSE4.2.
OLD_MODELS = ["qemu64", "Nehalem"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need(shutil.which("qemu-x86_64"), "qemu-user")
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=1) as cluster:
        cluster.launch(1)
        cluster.cli.ok("backup", cluster.directory / "backup")
        yield cluster


@pytest.mark.parametrize("model", OLD_MODELS)
def test_what_opens_a_database_names_the_missing_instructions(cluster, tmp_path, model):
    node = cluster.plan()
    node.program = ["qemu-x86_64", "-cpu", model, FABRIQ]
    assert not node.start("--found").comes_up()
    assert (node.process.returncode, "SSE4.2 and PCLMUL" in node.log()) == (1, True), node.log()
    restore = ["restore", cluster.directory / "backup", "--data-dir", tmp_path]
    assert "SSE4.2 and PCLMUL" in Program("qemu-x86_64", None).fails("-cpu", model, FABRIQ, *restore)


def test_a_node_that_is_moved_to_such_a_processor_keeps_its_data(cluster, tmp_path):
    with Cluster(tmp_path, shards=1) as own:
        [node] = own.launch(1)
        sent = own.fill("q", 10)
        node.kill()
        node.program = ["qemu-x86_64", "-cpu", "qemu64", FABRIQ]
        assert not node.start().comes_up()
        assert (node.process.returncode, "SSE4.2 and PCLMUL" in node.log()) == (1, True), node.log()
        # The first model with both, and nothing newer is needed.
        node.program = ["qemu-x86_64", "-cpu", "Westmere", FABRIQ]
        own.healthy(node.start())
        assert own.drain("q") == sent


def test_a_client_runs_on_any_processor(cluster):
    def emulated(*command):
        return Program("qemu-x86_64", cluster.url).ok("-cpu", "qemu64", FABRIQ, *command)

    emulated("queue", "create", "q")
    emulated("push", "q", "hello")
    assert emulated("pop", "q") == "hello\n"
