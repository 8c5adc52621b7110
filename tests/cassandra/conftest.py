import os
import secrets

import pytest

pytest.register_assert_rewrite("follower", "mirror")

from follower import Follower  # noqa: E402
from harness import forget_settings, need  # noqa: E402
from mirror import Mirror  # noqa: E402
from server import Cassandra  # noqa: E402
from source import Source  # noqa: E402
from stack import Stack  # noqa: E402

forget_settings()


@pytest.fixture(scope="session")
def cassandra(tmp_path_factory):
    with Cassandra(tmp_path_factory.mktemp("cassandra")) as cassandra:
        yield cassandra


@pytest.fixture(scope="session")
def two_datacenters(tmp_path_factory):
    """Another cluster, whose node in `west` has an address beyond loopback."""
    need(os.environ.get("OUTSIDE_HOST"), "a network namespace from tests/cassandra/run")
    with Cassandra(tmp_path_factory.mktemp("datacenters"), west=os.environ["OUTSIDE_HOST"]) as cassandra:
        yield cassandra


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def source(cassandra):
    return Source(cassandra)


@pytest.fixture
def mirror(stack):
    return Mirror(stack, f"m{secrets.token_hex(4)}")


@pytest.fixture
def follow(stack, cassandra, mirror):
    """Starts followers of a Cassandra table, by default into `mirror`. What they printed shows if the test fails."""
    followers = []

    def follow(source, table=mirror.table, cluster=cassandra, **settings):
        followers.append(Follower(stack, cluster, table, source, **settings))
        return followers[-1]

    yield follow
    for follower in followers:
        follower.process.kill()
        print(follower.process.output())


@pytest.fixture
def scan(follow):
    """Runs one scan, which must succeed, and gives its counts."""
    return lambda source, **settings: follow(source, once=True, **settings).summary()
