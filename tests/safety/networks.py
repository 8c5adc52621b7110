"""Clusters on a network of their own, whose links a test slows or cuts."""

import contextlib

from calls import Program
from harness import FABRIQ
from namespaces import NEAR
from nodes import Cluster


@contextlib.contextmanager
def cluster_in(network, directory, *flags, size=3):
    program = network.launcher(FABRIQ, directory)
    with Cluster(directory, shards=8) as cluster:
        cluster.host, cluster.client = NEAR, lambda url: Program(program, url)
        for number in range(size):
            cluster.plan(*flags, port=7401 + number).program = [program]
        cluster.launch()
        yield cluster


@contextlib.contextmanager
def behind_a_link(network, directory, rate, size=3):
    """A cluster, and the command line of a client at the far end of a slow link."""
    with network.neighbour(rate) as far, cluster_in(network, directory, size=size) as cluster:
        (directory / "far").mkdir()
        yield cluster, Program(far.launcher(FABRIQ, directory / "far"), cluster.url)
