"""No attribute claims a protection that does not hold: encryption at rest, or a policy's denial."""

import json

import pytest

from cluster import Cluster
from queues import Queue, refused, unique

KEY = {"KmsMasterKeyId": "alias/aws/sqs"}
ALLOW = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage"}
DENY = {"Effect": "Deny", "Principal": "*", "Action": "sqs:*"}
IN_THE_CLEAR = {"Condition": {"Bool": {"aws:SecureTransport": "false"}}}


def policy(statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def encryption(queue):
    return queue.attributes("SqsManagedSseEnabled", "KmsMasterKeyId")


def assert_refused_whole(create, queue, attributes, advice):
    name, before = unique(), queue.attributes()
    for apply in (lambda **given: create(name, **given), queue.set):
        with refused("InvalidAttributeValue") as caught:
            apply(DelaySeconds=5, **attributes)
        assert advice in str(caught.value)
    assert queue.attributes() == before
    assert "QueueUrls" not in queue.client.list_queues(QueueNamePrefix=name)


@pytest.mark.parametrize(
    "attributes", [{"SqsManagedSseEnabled": "true"}, {"SqsManagedSseEnabled": "True"}, KEY], ids=str
)
def test_encryption_at_rest_is_refused(create, queue, attributes):
    assert_refused_whole(create, queue, attributes, "--disks-encrypted")


def test_no_queue_reads_as_encrypted_and_one_may_say_that_it_is_not(create, queue):
    for each in (queue, create(SqsManagedSseEnabled="false", KmsMasterKeyId="")):
        assert encryption(each) == {"SqsManagedSseEnabled": "false"}


@pytest.mark.parametrize(
    "text",
    [
        policy([DENY]),
        policy(DENY),
        policy([ALLOW, DENY | IN_THE_CLEAR]),
        policy([DENY]).lower(),
        policy([DENY]).replace("Deny", "\\u0044eny"),
    ],
    ids=["in a list", "alone", "with a condition", "in lower case", "escaped"],
)
def test_a_policy_that_denies_is_refused(create, queue, text):
    assert_refused_whole(create, queue, {"Policy": text}, "Deny")


def test_a_policy_may_have_the_word_elsewhere(create):
    text = policy([ALLOW | {"Sid": "Deny"}])
    assert create(Policy=text).attributes()["Policy"] == text


@pytest.mark.once
def test_encryption_is_claimed_just_while_the_operator_says_that_the_disks_have_it(tmp_path):
    asked = {"default": {}, "managed": {"SqsManagedSseEnabled": "true"}, "keyed": KEY}

    def read(sqs):
        return [encryption(Queue(sqs, sqs.get_queue_url(QueueName=name)["QueueUrl"])) for name in asked]

    with Cluster(tmp_path, nodes=1, FABRIQ_DISKS_ENCRYPTED="true") as cluster:
        sqs = cluster.client()
        with refused("InvalidAttributeValue"):
            sqs.create_queue(QueueName="both", Attributes=asked["managed"] | KEY)
        for name, attributes in asked.items():
            sqs.create_queue(QueueName=name, Attributes=attributes)
        assert read(sqs) == [asked["managed"], asked["managed"], KEY | {"SqsManagedSseEnabled": "false"}]
        with refused("InvalidAttributeValue"):
            sqs.create_queue(QueueName="denying", Attributes={"Policy": policy([DENY])})
    (tmp_path / "dev.json").unlink(missing_ok=True)
    cluster.settings.clear()
    with cluster:
        assert read(cluster.client()) == [{"SqsManagedSseEnabled": "false"}] * 3
