"""A cluster that is brought back from an earlier moment uses no number again, and loses nothing to the time between."""

import shutil

import pytest

from calls import geo_bridge
from harness import eventually
from nodes import Cluster

LIFE_SECONDS = 4


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, shards=2) as cluster:
        cluster.launch(1)
        yield cluster


def restore(cluster):
    """Keeps this moment, and returns the command that brings it back."""
    cluster.cli.ok("backup", cluster.directory / "backup")
    return ["restore", cluster.directory / "backup"]


def recover(cluster):
    """The same with a copy of the node, which stands for a survivor that has fallen behind."""
    [node] = cluster.nodes
    node.kill()
    survivor = shutil.copytree(node.directory, cluster.directory / "survivor")
    cluster.healthy(node.start())
    return ["recover", "--from", survivor]


def put_van(cluster, *flags):
    geo_bridge(cluster.url).ok("import", "vans", "-", *flags, feed="id,lon,lat\nvan,4.9,52.4\n")


def vans(cluster):
    return geo_bridge(cluster.url).lines("query", "vans", "--bbox", "4,52,5,53")


def next_id(cluster):
    # A key keeps to one shard, in which ids rise.
    cluster.cli.ok("push", "q", "--key", "k", "message")
    [message] = cluster.cli.lines("pop", "q", "--json")
    return tuple(map(int, message["id"].split("-")))


def next_lease(cluster):
    return cluster.cli.lines("pop", "fenced", "--json", "--no-ack", "--wait", "30s")[0]["lease"]


def next_version(cluster):
    put_van(cluster)
    return vans(cluster)[0]["version"]


@pytest.mark.parametrize("keep", [restore, recover])
def test_ids_lease_numbers_and_row_versions_go_on_rising(cluster, keep):
    cluster.cli.ok("queue", "create", "q")
    cluster.cli.ok("queue", "create", "fenced", "--lease", "100ms", "--backoff", "0s")
    cluster.cli.ok("push", "fenced", "delivered again and again")
    numbers = {take: [] for take in (next_id, next_lease, next_version)}

    def use_numbers(times):
        for take, taken in list(numbers.items()) * times:
            taken.append(take(cluster))

    use_numbers(1)
    bring_back = keep(cluster)
    use_numbers(4)
    # The second must also pass what the first has used.
    for _ in range(2):
        cluster.kill()
        cluster.healthy(cluster.successor(*bring_back).start())
        use_numbers(2)
    assert {take.__name__: taken for take, taken in numbers.items() if taken != sorted(set(taken))} == {}


@pytest.mark.parametrize("keep", [restore, recover])
def test_the_time_until_the_new_cluster_starts_counts_towards_no_retention_or_time_to_live(cluster, keep):
    def alive():
        return {"messages": cluster.cli.lines("queue", "stats", "q", "--json")[0]["ready"], "rows": len(vans(cluster))}

    def await_expiry():
        eventually(lambda: not any(alive().values()), "all to expire", LIFE_SECONDS + 15, every=0.2)

    cluster.cli.ok("queue", "create", "q", "--retention", f"{LIFE_SECONDS}s")
    put_van(cluster, "--ttl", f"{LIFE_SECONDS}s")
    cluster.cli.ok("push", "q", "a", "b", "c")
    successor = cluster.successor(*keep(cluster))
    await_expiry()
    cluster.kill()

    cluster.healthy(successor.start())
    assert cluster.cli.ok("pop", "q") in {"a\n", "b\n", "c\n"}
    assert alive() == {"messages": 2, "rows": 1}
    await_expiry()
