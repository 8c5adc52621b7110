"""What a power cut tore before it was confirmed is dropped. The loss of anything that was confirmed is noticed."""

import pytest

from calls import fabriq
from harms import RECORD_HEAD, flip, manifest, records, segments, spoil, tear_log, tear_manifest
from harness import eventually
from nodes import PATIENCE, Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.mark.parametrize("tear", [tear_log, tear_manifest])
def test_two_of_three_nodes_start_again_after_a_torn_last_record(cluster, tear):
    nodes = cluster.launch(3)
    members = [node.identity()["node"] for node in nodes]
    sent = []
    # The second round shows that the first has left nothing behind that a later start trips over.
    for count in (30, 40):
        sent += cluster.fill("q", count)
        cluster.kill()
        for node in nodes[:2]:
            tear(node)
        for node in nodes:
            node.start()
        for node in nodes:
            eventually(lambda node=node: node.set_aside() or "serves at" in node.log(), "a node's verdict", PATIENCE)
            assert node.set_aside() == [], node.log()
        cluster.healthy(*nodes)
    assert [node.identity()["node"] for node in nodes] == members
    assert cluster.drain("q") == sorted(sent)


@pytest.mark.parametrize("tear", [tear_log, tear_manifest])
def test_recover_reads_two_survivors_with_a_torn_last_record(cluster, tear):
    first, second, _ = cluster.launch(3)
    sent = cluster.fill("q", 30)
    cluster.kill()
    tear(first)
    tear(second)
    cluster.successor("recover", "--from", first.directory, "--from", second.directory).start().serving()
    assert cluster.drain("q") == sent


def test_a_confirmed_write_that_fails_its_checksum_is_noticed_and_recover_takes_the_rest_only_when_told(cluster):
    [node] = cluster.launch(1)
    sent = cluster.fill("q", 30)
    cluster.cli.ok("push", "q", "the last that was confirmed")
    cluster.kill()
    spoil(node, b"the last that was confirmed")

    # The first start must not leave a database that looks whole to the second.
    for _ in range(2):
        assert not node.start().comes_up()
        assert "is damaged" in node.log()
    recover = ["recover", "--from", node.directory]
    assert "--allow-damaged" in fabriq(None).fails(*recover, "--data-dir", cluster.directory / "refused")
    cluster.healthy(cluster.successor(*recover, "--allow-damaged").start())
    assert cluster.drain("q") == sent


def test_a_manifest_record_that_was_acted_on_is_not_taken_for_torn(cluster):
    [node] = cluster.launch(1)
    cluster.fill("kept", 30)
    watermark, first, file = node.directory / "watermark", segments(node)[0], manifest(node)
    lagging, length = watermark.read_bytes(), file.stat().st_size

    def is_first_segment_gone():
        cluster.fill("passing", 4, width=1_000_000)
        cluster.cli.ok("queue", "purge", "passing")
        return not first.exists() or next(records(first))[0] > 1

    eventually(is_first_segment_gone, "a flush to free the first segment", PATIENCE, every=0.2)
    cluster.kill()
    # A power cut can take the watermark back, so that it vouches for none of the records of that flush.
    watermark.write_bytes(lagging)
    flip(file, length + RECORD_HEAD.size)
    assert not node.start().comes_up()
    assert "is damaged" in node.log()
