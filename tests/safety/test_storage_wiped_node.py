"""`--found` on a node that has lost its directory makes a cluster that no client takes for the old one."""

import shutil

import pytest

from calls import fabriq
from nodes import Cluster, by_way_of, key_of


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def found_anew(node):
    shutil.rmtree(node.directory)
    own = fabriq(node.start("--found", "--shards", 1).serving().url())
    own.ok("queue", "create", "q")
    return own


def test_the_new_cluster_refuses_the_old_url(cluster):
    [node] = cluster.launch(1)
    cluster.fill("q", 1)
    node.kill()
    stranger = found_anew(node)
    assert "key" in cluster.cli.fails("push", "q", "astray", "--request-timeout", "2s")
    assert node.call("POST", "/v1/queues/q/messages", key_of(cluster.url), {"body": "astray"}).status == 401
    assert stranger.ok("pop", "q") == ""


def test_clients_stay_with_the_old_cluster_while_a_new_one_has_one_of_its_addresses(cluster):
    wiped, *others = cluster.launch(3)
    sent = cluster.fill("q", 10)
    cluster.kill()
    stranger = found_anew(wiped)
    for node in others:
        node.start()
    cluster.status_when(others[0], lambda status: all(shard["leader"] for shard in status["shards"]), "leaders")

    # Whichever address a client tries first.
    for order in ([wiped, *others], [*others, wiped]) * 4:
        fabriq(by_way_of(cluster.url, *order)).ok("push", "q", "later")
        sent.append("later")
    assert stranger.ok("pop", "q") == ""
    assert cluster.drain("q") == sorted(sent)
