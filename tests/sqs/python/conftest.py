import os
from contextlib import suppress

import botocore.session
import pytest
from botocore.exceptions import ClientError

pytest.register_assert_rewrite("queues", "wire")

from cluster import Cluster  # noqa: E402
from harness import forget_settings  # noqa: E402
from queues import Queue, strings, unique  # noqa: E402
from wire import Wire  # noqa: E402

forget_settings()

PROTOCOL = botocore.session.get_session().get_service_model("sqs").protocol
assert os.environ.get("SQS_PROTOCOL", PROTOCOL) == PROTOCOL, f"the wrong botocore was found: {botocore.__file__}"


def pytest_report_header():
    return f"botocore {botocore.__version__}, {PROTOCOL} protocol"


def pytest_collection_modifyitems(config, items):
    if PROTOCOL == "query":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("once")])
        items[:] = [item for item in items if not item.get_closest_marker("once")]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), nodes=3) as cluster:
        yield cluster


@pytest.fixture
def sqs(cluster):
    return cluster.client()


@pytest.fixture
def wire(cluster):
    return Wire(cluster)


@pytest.fixture
def create(sqs):
    """Makes queues with the given attributes, and deletes them after the test."""
    urls = []

    def create(name=None, *, fifo=False, **attributes):
        name = (name or unique()) + (".fifo" if fifo else "")
        attributes = strings(attributes) | ({"FifoQueue": "true"} if fifo else {})
        urls.append(sqs.create_queue(QueueName=name, **({"Attributes": attributes} if attributes else {}))["QueueUrl"])
        return Queue(sqs, urls[-1])

    yield create
    for url in reversed(urls):
        with suppress(ClientError):
            sqs.delete_queue(QueueUrl=url)


@pytest.fixture
def queue(create):
    return create()


@pytest.fixture
def fifo(create):
    return create(fifo=True)


@pytest.fixture(params=["queue", "fifo"])
def either(request):
    """A queue of each type in turn."""
    return request.getfixturevalue(request.param)
