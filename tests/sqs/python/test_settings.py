"""A node with every SQS setting changed."""

import pytest
from botocore.exceptions import ConnectionError, HTTPClientError

from cluster import Cluster
from harness import certify
from queues import refused

pytestmark = pytest.mark.once

ACCOUNT, REGION, PUBLIC_URL = "123456789012", "eu-west-3", "https://localhost:8443"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("settings")
    certificate = certify(directory / "fabriq.pem")
    with Cluster(
        directory / "cluster",
        nodes=1,
        FABRIQ_SQS_ACCOUNT=ACCOUNT,
        FABRIQ_SQS_REGION=REGION,
        FABRIQ_SQS_URL=PUBLIC_URL,
        FABRIQ_SQS_NO_COOLDOWNS="true",
        FABRIQ_HTTP_CERT=str(certificate),
        FABRIQ_HTTP_KEY=str(certificate.with_suffix(".key")),
    ) as cluster:
        yield cluster


@pytest.fixture
def sqs(cluster):
    return cluster.client(verify=cluster.settings["FABRIQ_HTTP_CERT"])


def test_urls_and_arns_follow_the_settings(sqs, queue):
    assert queue.url == f"{PUBLIC_URL}/{ACCOUNT}/{queue.name}"
    assert sqs.list_queues(QueueNamePrefix=queue.name)["QueueUrls"] == [queue.url]
    assert queue.arn() == f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue.name}"
    queue.send()
    assert queue.one()["Attributes"]["SenderId"] == ACCOUNT


def test_with_a_certificate_the_port_speaks_https_only(cluster, queue):
    plain = cluster.client(endpoint_url=f"http://127.0.0.1:{cluster.port}")
    with pytest.raises((ConnectionError, HTTPClientError)):
        queue.through(plain).send("plain")
    queue.send("encrypted")
    assert queue.one()["Body"] == "encrypted"
    assert queue.poll() == []


def test_without_cooldowns_a_queue_is_purged_again_at_once(queue):
    for _ in range(2):
        queue.send()
        queue.purge_queue()
        queue.settles_at()


def test_without_cooldowns_a_name_is_reused_at_once_for_a_new_queue(create, queue):
    queue.send_all(["a", "b"])
    old = queue.one()
    queue.delete_queue()
    again = create(queue.name)
    assert again.poll() == []
    again.send()
    again.one()
    with refused("ReceiptHandleIsInvalid"):
        again.delete(old)
    again.settles_at(in_flight=1)
