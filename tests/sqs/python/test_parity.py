"""Corners in which AWS's answer is known, and is not the obvious one."""

import json

import pytest

from harness import eventually
from queues import lasting, numbered, redrive_policy, refused, text, unique

pytestmark = pytest.mark.once


def test_the_trace_id_of_a_request_becomes_that_of_its_messages_without_their_own(wire, queue):
    own = {"MessageSystemAttributes": {"AWSTraceHeader": text("Root=own")}}
    entries = [{"Id": "a", "MessageBody": "a"}, {"Id": "b", "MessageBody": "b", **own}]
    request = wire.json("SendMessageBatch", {"QueueUrl": queue.url, "Entries": entries})
    request.headers["X-Amzn-Trace-Id"] = "Root=request"
    assert len(wire.call(request).json()["Successful"]) == 2
    received = queue.take(2, AttributeNames=["AWSTraceHeader"])
    traces = {message["Body"]: message["Attributes"]["AWSTraceHeader"] for message in received}
    assert traces == {"a": "Root=request", "b": "Root=own"}


def test_a_query_request_that_accepts_json_gets_it(wire, queue):
    def call(name):
        request = wire.form("GetQueueUrl", {"QueueName": name})
        request.headers["Accept"] = "application/json"
        reply = wire.call(request)
        assert reply.headers["Content-Type"] == "application/json"
        return json.loads(reply.body)

    assert call(queue.url.rsplit("/")[-1])["GetQueueUrlResponse"]["GetQueueUrlResult"] == {"QueueUrl": queue.url}
    assert call(unique())["Error"]["Code"] == "AWS.SimpleQueueService.NonExistentQueue"


def test_what_aws_refuses_of_a_queue_is_refused(sqs, create, queue):
    with refused("InvalidAttributeName"):
        create(FifoQueue="false")
    with refused("InvalidParameterValue"):
        create(RedrivePolicy=json.dumps({"deadLetterTargetArn": queue.arn()}))
    for call in (sqs.create_queue, sqs.get_queue_url):
        with refused("InvalidParameterValue"):
            call(QueueName="")


def test_a_batch_entry_without_a_group_is_an_invalid_value(fifo):
    with refused("InvalidParameterValue"):
        fifo.send_message_batch(Entries=[{"Id": "a", "MessageBody": "a", "MessageDeduplicationId": "d"}])


def test_a_failed_move_task_gives_a_code(sqs, create, queue):
    create(RedrivePolicy=redrive_policy(queue, 1))
    queue.send("never died")
    sqs.start_message_move_task(SourceArn=queue.arn())

    def reason():
        return sqs.list_message_move_tasks(SourceArn=queue.arn())["Results"][0].get("FailureReason")

    assert eventually(reason, "the task to fail") == "CouldNotDetermineMessageSource"


def test_a_refusal_by_the_cluster_reads_as_one_of_the_layer_does(create):
    first = create()
    second = create(RedrivePolicy=redrive_policy(first, 1))
    with refused("InvalidParameterValue") as caught:
        first.set(RedrivePolicy=redrive_policy(second, 1))
    assert caught.value.response["Error"]["Message"].startswith("the dead-letter queues would make a cycle")


def test_a_cap_and_a_rate_hold_for_receives(cluster, either):
    either.send_all(numbered(40))
    cluster.cli("queue", "set", either.name, "--max-leased=4")
    held = either.take(4)
    assert either.poll(wait=1) == []
    cluster.cli("queue", "set", either.name, "--max-leased=0", "--rate=10/s")
    with lasting(at_least=1.5, at_most=30):
        received = 0
        while received < 20:
            for message in held:
                either.delete(message)
            held = either.poll(wait=5)
            received += len(held)
