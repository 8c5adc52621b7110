"""One cluster of three nodes for a whole run. Each test uses queues and tables of its own."""

import pytest

pytest.register_assert_rewrite("api", "calls", "programs")

from api import SharedCluster  # noqa: E402
from harness import forget_settings  # noqa: E402

forget_settings()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with SharedCluster(tmp_path_factory.mktemp("cluster"), shards=3) as cluster:
        cluster.launch(3)
        yield cluster


@pytest.fixture(scope="module")
def nodes(cluster):
    """The API of each node."""
    cluster.mend()
    return [cluster.api(number) for number in range(3)]


@pytest.fixture(scope="module")
def api(nodes):
    return nodes[0]


@pytest.fixture
def queue(api):
    return api.queue()
