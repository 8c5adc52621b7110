"""One node for the tests that need no cluster of their own. Each test uses queues and tables of its own name."""

import uuid

import pytest

from calls import Api, fabriq, key_of
from harness import DevCluster, forget_settings
from retained import Topic

forget_settings()


@pytest.fixture(scope="session")
def dev(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("dev"), nodes=1) as cluster:
        yield cluster


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def cli(dev):
    return fabriq(dev.url)


@pytest.fixture
def api(dev):
    return Api(dev.port, key_of(dev.url))


@pytest.fixture
def queue(api, name):
    """The name of a new queue."""
    api.ok("PUT", f"/v1/queues/{name}")
    return name


@pytest.fixture
def retained(api, name):
    """A new retained topic of four partitions."""
    return Topic(api, f"{name}-topic").create(partitions=4)
