"""One node for the whole run. Each test uses names of its own."""

import secrets

import pytest

import fabriq
from fake_node import FakeNode, Identity
from harness import DevCluster, forget_settings

forget_settings()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("cluster"), nodes=1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with fabriq.connect(cluster.url) as client:
        yield client


@pytest.fixture
def name():
    return f"n{secrets.token_hex(6)}"


@pytest.fixture
def queue(client, name):
    client.create_queue(name, backoff=0)
    return name


@pytest.fixture
def other(client, name):
    client.create_queue(f"{name}-other")
    return f"{name}-other"


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("identity") / "node")


@pytest.fixture
def node(identity):
    with FakeNode(identity) as node:
        yield node
