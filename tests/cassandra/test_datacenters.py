"""A follower keeps to one datacenter, since another may be behind."""

from collections import namedtuple

import pytest

from server import KEYSPACE
from source import Source

Lagging = namedtuple("Lagging", "name in_east in_west")


@pytest.fixture(scope="module")
def cassandra(two_datacenters):
    return two_datacenters


@pytest.fixture(scope="module")
def lagging(cassandra):
    """A table whose last writes have not reached the west."""
    source = Source(cassandra)
    homes = source.fill(20)
    in_west = source.contents()
    cassandra.replicate(KEYSPACE, cassandra.nodes[:1])
    source.write(source.put("new"), *(source.put(id, grid=grid, x=8.0) for id, grid in homes.items()))
    in_east = source.contents()
    cassandra.replicate(KEYSPACE, cassandra.nodes)
    return Lagging(source.name, in_east, in_west)


@pytest.mark.parametrize("consistency", ["local-quorum", "local-one"])
def test_it_reads_only_the_datacenter_of_the_named_nodes(cassandra, lagging, mirror, follow, consistency):
    _, west = cassandra.nodes
    reads = west.range_reads(lagging.name)
    follower = follow(lagging.name, page=5, every="20ms", consistency=consistency)
    follower.wait_until("scans_total", 5, result="complete")
    follower.process.kill()
    assert mirror.check(lagging.in_east) == dict.fromkeys(lagging.in_east, ["enter created"])
    assert west.range_reads(lagging.name) == reads


@pytest.mark.parametrize("named", [1, 2], ids=["another's node", "nodes of both"])
def test_it_reads_the_datacenter_that_it_is_given(cassandra, lagging, mirror, scan, named):
    nodes = ",".join(node.address for node in cassandra.nodes[:named])
    scan(lagging.name, cassandra=nodes, datacenter="west", page=5)
    mirror.check(lagging.in_west)


def test_nodes_of_two_datacenters_need_a_choice(cassandra, lagging, mirror, follow):
    nodes = ",".join(node.address for node in cassandra.nodes)
    complaint = follow(lagging.name, cassandra=nodes, once=True).complaint()
    assert "--datacenter" in complaint
    assert "east, west" in complaint
    mirror.check({})


def test_an_unknown_datacenter_is_refused_with_the_names_of_the_others(lagging, follow):
    complaint = follow(lagging.name, datacenter="north", once=True).complaint()
    assert "`north`" in complaint
    assert "east, west" in complaint
