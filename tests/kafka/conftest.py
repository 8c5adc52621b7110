"""One cluster of three nodes, and one driver for each client, for a whole run. Each test has topics of its own."""

import pytest

pytest.register_assert_rewrite("calls", "clients", "ledger", "servers", "wire")

from api import SharedCluster, unique  # noqa: E402
from clients import CLIENTS, PATIENCE, Client, Driver  # noqa: E402
from harness import forget_settings  # noqa: E402
from servers import IS_KAFKA, Server, real_kafka  # noqa: E402

forget_settings()


def pytest_collection_modifyitems(items):
    """Faults come last. Kafka gets the tests that use the server and ask for no nodes of fabriq's."""
    items.sort(key=lambda item: item.path.name == "test_faults.py")
    if IS_KAFKA:
        items[:] = [item for item in items if "server" in item.fixturenames and "cluster" not in item.fixturenames]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with SharedCluster(tmp_path_factory.mktemp("cluster"), shards=3) as cluster:
        cluster.launch(3)
        cluster.settled()
        yield cluster


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    if IS_KAFKA:
        with real_kafka(tmp_path_factory.mktemp("kafka")) as kafka:
            yield kafka
    else:
        yield Server.of(request.getfixturevalue("cluster"))


@pytest.fixture(scope="session")
def running_drivers():
    drivers = {name: Driver(name) for name in CLIENTS}
    yield drivers
    for driver in drivers.values():
        driver.close()


@pytest.fixture
def drivers(running_drivers):
    """Stops what a test leaves running."""
    yield running_drivers
    jobs = [job for driver in running_drivers.values() for job in driver.unfinished()]
    for job in jobs:
        job.interrupt()
    for job in jobs:
        job.over.wait(PATIENCE / 10)
        job.over.set()


@pytest.fixture(params=CLIENTS)
def client(request, drivers, server):
    return Client(drivers[request.param], server.members())


@pytest.fixture
def name():
    return unique()
