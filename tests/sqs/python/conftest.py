import os
from contextlib import suppress

import botocore.session
import pytest
from botocore.exceptions import ClientError

pytest.register_assert_rewrite("queues", "wire")

from cluster import Cluster  # noqa: E402
from queues import Queue, strings, unique  # noqa: E402
from wire import Wire  # noqa: E402

# No account, proxy or cluster of the developer's may reach a client or a node.
for name in list(os.environ):
    if name.startswith(("AWS_", "CELERY_", "FABRIQ_SQS_", "FABRIQ_HTTP_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

PROTOCOL = botocore.session.get_session().get_service_model("sqs").protocol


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
