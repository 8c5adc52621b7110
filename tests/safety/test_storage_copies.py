"""The number of copies never falls unasked, or unseen."""

import pytest

from calls import fabriq
from harness import DevCluster
from nodes import Cluster, key_of


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.launch(3)
        yield cluster


def assert_is_short(cluster, node, copies):
    def is_settled(status):
        return len(status["nodes"]) == copies and all(shard["leader"] for shard in status["shards"])

    status = cluster.status_when(node, is_settled, f"a cluster of {copies}")
    assert (status["healthy"], status["copies"], status["copies_wanted"]) == (False, copies, 3)
    assert any(f"{copies} of their 3 copies" in problem for problem in status["problems"])


def test_a_removal_that_loses_copies_is_refused_without_consent(cluster):
    first, _, last = cluster.nodes
    assert "--yes" in cluster.cli.fails("cluster", "remove", last.address)
    refusal = first.call("DELETE", f"/v1/cluster/nodes/{last.address}", key_of(cluster.url))
    assert (refusal.status, "lose_copies" in refusal.text) == (409, True)
    status = cluster.healthy(*cluster.nodes)
    assert (status["copies"], [node["leaving"] for node in status["nodes"]]) == (3, [False] * 3)


def test_a_cluster_that_has_lost_copies_is_unhealthy_until_it_has_them_again(cluster):
    first, second, third = cluster.nodes
    sent = cluster.fill("q", 20)

    cluster.cli.ok("cluster", "remove", third.address, "--yes")
    assert_is_short(cluster, first, copies=2)
    assert "--yes" in cluster.cli.fails("cluster", "remove", second.address)
    path = f"/v1/cluster/nodes/{second.address}?lose_copies=true"
    assert first.call("DELETE", path, key_of(cluster.url)).status == 202
    assert_is_short(cluster, first, copies=1)
    first.kill()
    first.start().serving()
    assert_is_short(cluster, first, copies=1)

    newcomers = [cluster.plan().start("--join", first.address) for _ in range(2)]
    assert cluster.healthy(first, *newcomers)["copies"] == 3
    assert cluster.drain("q") == sent


def test_a_removal_that_keeps_the_copies_needs_no_consent(cluster):
    first, second, third = cluster.nodes
    fourth = cluster.plan().start("--join", first.address)
    cluster.healthy(*cluster.nodes)
    cluster.cli.ok("cluster", "remove", third.address)
    assert cluster.healthy(first, second, fourth)["copies"] == 3


def test_a_restored_cluster_is_unhealthy_until_it_has_the_copies_that_the_old_one_had(cluster):
    cluster.cli.ok("backup", cluster.directory / "backup")
    cluster.kill()
    first = cluster.successor("restore", cluster.directory / "backup").start().serving()
    assert_is_short(cluster, first, copies=1)
    newcomers = [cluster.plan().start("--join", first.address) for _ in range(2)]
    assert cluster.healthy(first, *newcomers)["copies"] == 3


def test_five_copies_outlast_two_nodes_and_fewer_take_consent(cluster):
    first, second, third = cluster.nodes
    sent = cluster.fill("q", 20)
    cluster.cli.ok("cluster", "set", "--copies", "5")
    short = cluster.status_when(first, lambda status: status["copies_wanted"] == 5, "five copies to be wanted")
    assert not short["healthy"]

    newcomers = [cluster.plan().start("--join", first.address) for _ in range(2)]
    assert cluster.healthy(first, second, third, *newcomers)["copies"] == 5
    assert "--yes" in cluster.cli.fails("cluster", "remove", third.address)
    assert "--yes" in cluster.cli.fails("cluster", "set", "--copies", "3")
    second.kill()
    third.kill()
    assert cluster.drain("q") == sent

    cluster.healthy(first, second.start(), third.start(), *newcomers)
    cluster.cli.ok("cluster", "set", "--copies", "3", "--yes")
    cluster.status_when(first, lambda status: status["healthy"] and status["copies"] == 3, "three copies")


def test_a_cluster_is_founded_with_the_copies_that_it_is_given(tmp_path):
    with DevCluster(tmp_path / "dev", nodes=3, FABRIQ_COPIES="1") as dev:
        [status] = fabriq(dev.url).lines("cluster", "status", "--json")
    assert (status["healthy"], status["copies"], status["copies_wanted"]) == (True, 1, 1)
