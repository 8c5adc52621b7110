"""The actions on queues: their life, attributes, tags and permissions."""

import json
import time

import pytest

from cluster import ACCOUNT, REGION
from queues import COUNTS, NO_QUEUE, Queue, refused, unique

DEFAULTS = {
    "VisibilityTimeout": "30",
    "MaximumMessageSize": "1048576",
    "MessageRetentionPeriod": "345600",
    "DelaySeconds": "0",
    "ReceiveMessageWaitTimeSeconds": "0",
    "SqsManagedSseEnabled": "false",
    **dict.fromkeys(COUNTS, "0"),
}
FIFO_DEFAULTS = {
    "FifoQueue": "true",
    "ContentBasedDeduplication": "false",
    "DeduplicationScope": "queue",
    "FifoThroughputLimit": "perQueue",
}


def test_create_queue_compares_only_the_attributes_supplied(create):
    queue = create(VisibilityTimeout=7, DelaySeconds=3)
    assert create(queue.name).url == create(queue.name, VisibilityTimeout=7).url == queue.url
    with refused("QueueAlreadyExists"):
        create(queue.name, VisibilityTimeout=8)
    assert queue.attributes("VisibilityTimeout", "DelaySeconds") == {"VisibilityTimeout": "7", "DelaySeconds": "3"}


def test_queue_names_are_case_sensitive_and_up_to_80_long(create):
    name = unique()
    lower, upper = create(f"a-{name}".ljust(80, "_")), create(f"A-{name}".ljust(80, "_"))
    lower.send()
    lower.settles_at(visible=1)
    upper.settles_at()
    assert len(create(name.ljust(75, "x"), fifo=True).name) == 80


def test_bad_queue_names_are_refused(create):
    for name in ["x" * 81, "a b", "a.b", "a/b", "é", f"{unique()}.fifo"]:
        with refused("InvalidParameterValue"):
            create(name)
    with refused("InvalidParameterValue"):
        create("x" * 76, fifo=True)
    with refused("InvalidParameterValue"):
        create(FifoQueue="true")


def test_get_queue_url(sqs, queue):
    assert sqs.get_queue_url(QueueName=queue.name)["QueueUrl"] == queue.url
    assert sqs.get_queue_url(QueueName=queue.name, QueueOwnerAWSAccountId=ACCOUNT)["QueueUrl"] == queue.url
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.get_queue_url(QueueName=unique())


def test_a_bare_name_serves_as_a_url(sqs, queue):
    sqs.send_message(QueueUrl=queue.name, MessageBody="by name")
    assert queue.one()["Body"] == "by name"


def test_list_queues_filters_and_pages(sqs, create):
    prefix = unique()
    urls = [create(f"{prefix}-{number}").url for number in range(5)]
    other = create()
    whole = sqs.list_queues(QueueNamePrefix=prefix)
    assert sorted(whole["QueueUrls"]) == urls
    assert "NextToken" not in whole
    assert {*urls, other.url} <= set(sqs.list_queues(QueueNamePrefix="")["QueueUrls"])

    pages = sqs.get_paginator("list_queues").paginate(QueueNamePrefix=prefix, PaginationConfig={"PageSize": 2})
    pages = [page["QueueUrls"] for page in pages]
    assert [len(page) for page in pages] == [2, 2, 1]
    assert sorted(url for page in pages for url in page) == urls
    for count in (0, 1001):
        with refused("InvalidParameterValue"):
            sqs.list_queues(MaxResults=count)


def test_delete_queue(sqs, queue):
    queue.send()
    queue.delete_queue()
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix=queue.name)
    for action in (
        queue.send,
        queue.poll,
        queue.attributes,
        queue.list_queue_tags,
        queue.purge_queue,
        queue.delete_queue,
    ):
        with refused(NO_QUEUE):
            action()


def test_purge_queue_removes_messages_in_every_state(queue):
    queue.send_all(["a", "b", "c"])
    queue.send(DelaySeconds=900)
    queue.one()
    queue.settles_at(visible=2, in_flight=1, delayed=1)
    queue.purge_queue()
    queue.settles_at()
    assert queue.poll() == []
    queue.send("after")
    assert queue.one()["Body"] == "after"


def test_a_new_queue_has_exactly_the_default_attributes(either):
    attributes = either.attributes()
    for name in ("CreatedTimestamp", "LastModifiedTimestamp"):
        assert abs(int(attributes.pop(name)) - time.time()) < 30
    assert attributes.pop("QueueArn") == f"arn:aws:sqs:{REGION}:{ACCOUNT}:{either.name}"
    assert attributes == DEFAULTS | (FIFO_DEFAULTS if either.name.endswith(".fifo") else {})


def test_get_queue_attributes_returns_only_what_is_named(queue):
    assert "Attributes" not in queue.get_queue_attributes()
    assert queue.attributes("DelaySeconds", "Policy") == {"DelaySeconds": "0"}


def test_set_queue_attributes_changes_only_what_is_named(cluster, create):
    queue = create(VisibilityTimeout=7)
    created = queue.attributes()["CreatedTimestamp"]
    queue.set(DelaySeconds=900)
    elsewhere = queue.through(cluster.client(1))
    expected = {"VisibilityTimeout": "7", "DelaySeconds": "900", "CreatedTimestamp": created}
    assert elsewhere.attributes(*expected) == expected
    elsewhere.send()
    queue.settles_at(delayed=1)


def test_an_empty_string_clears_the_policy(create):
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": "sqs:*"}]}
    queue = create(Policy=json.dumps(policy))
    assert json.loads(queue.attributes()["Policy"]) == policy
    queue.set(Policy="")
    assert "Policy" not in queue.attributes()


def test_tag_queue_untag_queue_and_list_queue_tags(sqs):
    queue = Queue(sqs, sqs.create_queue(QueueName=unique(), tags={"team": "a", "old": "x"})["QueueUrl"])
    assert queue.list_queue_tags()["Tags"] == {"team": "a", "old": "x"}
    queue.tag_queue(Tags={"team": "b", "Team": "c d", "empty": ""})
    queue.untag_queue(TagKeys=["old", "unknown"])
    assert queue.list_queue_tags()["Tags"] == {"team": "b", "Team": "c d", "empty": ""}
    queue.delete_queue()


def test_add_permission_and_remove_permission_edit_the_policy(queue):
    def statements():
        return {each["Sid"]: each for each in json.loads(queue.attributes()["Policy"])["Statement"]}

    queue.add_permission(Label="send", AWSAccountIds=["111122223333"], Actions=["SendMessage"])
    queue.add_permission(Label="work", AWSAccountIds=["444455556666"], Actions=["ReceiveMessage", "DeleteMessage"])
    send, work = statements()["send"], statements()["work"]
    assert (send["Effect"], send["Resource"], send["Action"].lower()) == ("Allow", queue.arn(), "sqs:sendmessage")
    assert send["Principal"] == {"AWS": "arn:aws:iam::111122223333:root"}
    assert sorted(action.lower() for action in work["Action"]) == ["sqs:deletemessage", "sqs:receivemessage"]

    for label in ("send", "x" * 81):
        with refused("InvalidParameterValue"):
            queue.add_permission(Label=label, AWSAccountIds=["444455556666"], Actions=["DeleteMessage"])
    queue.remove_permission(Label="send")
    assert statements() == {"work": work}
    with refused("InvalidParameterValue"):
        queue.remove_permission(Label="send")
