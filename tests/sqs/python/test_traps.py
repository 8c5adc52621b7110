"""Eighteen ways in which a server can look like SQS and still break its clients."""

import json
import select
import time
import uuid

from botocore.exceptions import ClientError

from cluster import ACCOUNT
from queues import (
    LEGACY,
    MIB,
    NO_QUEUE,
    attributes_md5,
    binary,
    bodies,
    entries,
    exhaust,
    ids,
    lasting,
    parked_poll,
    redrive_policy,
    refused,
    text,
    unique,
)


def test_trap_01_size_is_one_mib_of_bytes_with_attributes(queue):
    largest = "é" * (MIB // 2)
    queue.send(largest, MessageSystemAttributes={"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")})
    assert queue.one()["Body"] == largest
    with refused("InvalidParameterValue"):
        queue.send(largest + "x")

    queue.set(MaximumMessageSize=1024)
    attributes, room = {"name": binary(b"value")}, 1024 - len("name" + "Binary" + "value")
    queue.send("x" * room, MessageAttributes=attributes)
    with refused("InvalidParameterValue"):
        queue.send("x" * (room + 1), MessageAttributes=attributes)


def test_trap_02_errors_have_a_shape_and_a_legacy_code(sqs, wire):
    with refused(NO_QUEUE) as caught:
        sqs.get_queue_url(QueueName=unique())
    assert isinstance(caught.value, sqs.exceptions.QueueDoesNotExist)
    for request, shape, code in [
        ({"QueueName": unique()}, "QueueDoesNotExist", NO_QUEUE),
        ({}, "MissingRequiredParameterException", "MissingParameter"),
    ]:
        reply = wire.call(wire.json("GetQueueUrl", request))
        assert reply.json()["__type"] == f"com.amazonaws.sqs#{shape}"
        assert reply.error() == wire.call(wire.form("GetQueueUrl", request)).error() == (400, code)


def test_trap_03_empty_collections_are_left_out(sqs, queue):
    def fields(reply):
        return set(reply) - {"ResponseMetadata"}

    assert fields(queue.receive_message()) == set()
    assert fields(queue.list_queue_tags()) == set()
    assert fields(sqs.list_queues(QueueNamePrefix=unique())) == set()
    assert fields(queue.send(MessageAttributes={})) == {"MessageId", "MD5OfMessageBody"}
    assert not {"MessageAttributes", "MD5OfMessageAttributes"} & set(queue.one())
    assert fields(queue.send_message_batch(Entries=entries([{"MessageBody": "x"}]))) == {"Successful"}
    assert fields(queue.delete_message_batch(Entries=entries([{"ReceiptHandle": "garbage"}]))) == {"Failed"}


def test_trap_04_digests_cover_exactly_the_attributes_returned(queue):
    attributes = {"b": binary(b"\0\xff", "Binary.gif"), "a": text("é", "String.label"), "Z": text("7", "Number")}
    assert queue.send(MessageAttributes=attributes)["MD5OfMessageAttributes"] == attributes_md5(attributes)
    for names in (["b", "a", "Z"], ["b"], ["a", "Z"]):
        message = queue.one(MessageAttributeNames=names, VisibilityTimeout=0)
        assert message["MD5OfMessageAttributes"] == attributes_md5({name: attributes[name] for name in names})
    assert "MD5OfMessageAttributes" not in queue.one(MessageAttributeNames=["absent"])


def test_trap_05_ids_are_uuids_and_times_are_integers(either):
    message_id = either.send()["MessageId"]
    assert str(uuid.UUID(message_id)) == message_id
    attributes = either.one()["Attributes"]
    sent, received = int(attributes["SentTimestamp"]), int(attributes["ApproximateFirstReceiveTimestamp"])
    assert time.time() - 30 < sent / 1000 <= received / 1000 < time.time() + 1
    assert abs(int(either.attributes()["CreatedTimestamp"]) - time.time()) < 30


def test_trap_06_urls_follow_the_host_that_was_asked(cluster, wire, queue):
    for node, endpoint in enumerate(cluster.endpoints):
        client, url = cluster.client(node), f"{endpoint}/{ACCOUNT}/{queue.name}"
        assert client.create_queue(QueueName=queue.name)["QueueUrl"] == url
        assert client.get_queue_url(QueueName=queue.name)["QueueUrl"] == url
        assert client.list_queues(QueueNamePrefix=queue.name)["QueueUrls"] == [url]
    request = wire.json("GetQueueUrl", {"QueueName": queue.name})
    request.headers["Host"] = "balancer.test:8080"
    assert wire.call(request).json() == {"QueueUrl": f"http://balancer.test:8080/{ACCOUNT}/{queue.name}"}


def test_trap_07_fifo_groups_lock_on_delivery_and_keep_their_order(fifo):
    fifo.send_all(["a", "b", "c"])
    fifo.set(DelaySeconds=900)
    fifo.send("delayed")
    fifo.set(DelaySeconds=0)
    assert bodies(fifo.poll(2, wait=5, VisibilityTimeout=2)) == ["a", "b"]
    fifo.send("other", group="other")
    assert bodies(fifo.poll(wait=1)) == ["other"]
    assert bodies(fifo.poll(3, wait=10)) == ["a", "b", "c"]


def test_trap_08_deduplication_outlives_deletion_and_follows_its_scope(create, fifo):
    first = fifo.send(group="a", dedup="d")
    fifo.delete(fifo.one())
    assert {fifo.send(group=group, dedup="d")["MessageId"] for group in "ab"} == {first["MessageId"]}
    assert fifo.poll() == []

    scoped = create(fifo=True, DeduplicationScope="messageGroup")
    for group in "abab":
        scoped.send(group, group, dedup="d")
    assert sorted(bodies(scoped.take(2))) == ["a", "b"]
    scoped.settles_at(in_flight=2)


def test_trap_09_stale_handles_differ_by_queue_type(queue, fifo):
    queue.send()
    fifo.send()
    stale, stale_fifo = queue.one(VisibilityTimeout=1), fifo.one(VisibilityTimeout=1)
    queue.one()
    fifo.one()
    queue.delete(stale)
    with refused("InvalidParameterValue"):
        fifo.delete(stale_fifo)
    fifo.settles_at(in_flight=1)


def test_trap_10_an_explicit_zero_is_not_absent(create):
    queue = create(ReceiveMessageWaitTimeSeconds=20, VisibilityTimeout=600)
    with lasting():
        assert queue.poll(wait=0) == []
        queue.send()
        queue.one(VisibilityTimeout=0)
        queue.hide(queue.one(), 0)
        queue.set(VisibilityTimeout=0)
        queue.one()
        assert queue.one()["Attributes"]["ApproximateReceiveCount"] == "4"


def test_trap_11_long_polls_return_as_soon_as_one_message_is_due(queue):
    with lasting(at_least=0.9):
        queue.send("due", DelaySeconds=1)
        assert bodies(queue.poll(10, wait=20, VisibilityTimeout=1)) == ["due"]
    with lasting(at_least=0.3):
        assert bodies(queue.poll(10, wait=20)) == ["due"]


def test_trap_12_long_polls_end_with_their_connection_or_queue(cluster, wire, queue):
    with wire.connect() as connection:
        wire.start(connection, wire.sign(wire.json("ReceiveMessage", {"QueueUrl": queue.url, "WaitTimeSeconds": 20})))
        assert select.select([connection.sock], [], [], 0.3)[0] == []
    assert queue.poll(wait=1) == []
    queue.send(DelaySeconds=1)
    queue.settles_at(visible=1)
    assert queue.one()["Attributes"]["ApproximateReceiveCount"] == "1"

    with parked_poll(queue.through(cluster.client(1))) as poll:
        queue.delete_queue()
        error = poll.exception(5)
    assert error.response["Error"]["Code"] == NO_QUEUE if isinstance(error, ClientError) else poll.result() == []


def test_trap_13_standard_queues_take_a_group_and_do_not_lock_it(queue):
    queue.send_all(["a", "b"], group="tenant")
    for message in (queue.one(), queue.one()):
        assert message["Attributes"]["MessageGroupId"] == "tenant"
        assert "SequenceNumber" not in message["Attributes"]


def test_trap_14_every_accepted_attribute_reads_back(cluster, create):
    plain = {
        "VisibilityTimeout": "43200",
        "MaximumMessageSize": "1024",
        "MessageRetentionPeriod": "1209600",
        "DelaySeconds": "900",
        "ReceiveMessageWaitTimeSeconds": "20",
        "KmsDataKeyReusePeriodSeconds": "86400",
        "SqsManagedSseEnabled": "false",
        "ContentBasedDeduplication": "true",
        "DeduplicationScope": "messageGroup",
        "FifoThroughputLimit": "perMessageGroupId",
    }
    documents = {
        "Policy": {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": "sqs:*"}]},
        "RedrivePolicy": {"deadLetterTargetArn": create(fifo=True).arn(), "maxReceiveCount": 5},
        "RedriveAllowPolicy": {"redrivePermission": "denyAll"},
    }
    attributes = plain | {name: json.dumps(document) for name, document in documents.items()}
    created, changed = create(fifo=True, **attributes), create(fifo=True)
    changed.set(**attributes)
    for queue in (created, changed):
        read = queue.through(cluster.client(2)).attributes()
        assert {name: read.get(name) for name in plain} == plain
        assert {name: json.loads(read[name]) for name in documents} == documents


def test_trap_15_dead_letters_move_at_the_exact_count_with_their_fifo_fields(create):
    dead = create(fifo=True)
    source = create(fifo=True, RedrivePolicy=redrive_policy(dead, 3))
    sent = source.send("poison", group="orders", dedup="d")
    assert [each["Attributes"]["ApproximateReceiveCount"] for each in exhaust(source, dead, 1)] == ["1", "2", "3"]
    letter = dead.one()
    assert letter["MessageId"] == letter["Attributes"]["MessageDeduplicationId"] == sent["MessageId"]
    assert letter["Attributes"]["MessageGroupId"] == "orders"
    assert letter["Attributes"]["SequenceNumber"].isdecimal()
    source.send("next", group="orders")
    assert source.one()["Body"] == "next"


def test_trap_16_unknown_names_and_values_out_of_range_are_refused(create, queue, fifo):
    before = queue.attributes()
    for apply in (create, queue.set):
        for name, value in [("Colour", "red"), ("ContentBasedDeduplication", "true"), ("DeduplicationScope", "queue")]:
            with refused("InvalidAttributeName"):
                apply(**{name: value})
        for name, (least, most) in {
            "VisibilityTimeout": (0, 43_200),
            "MaximumMessageSize": (1024, MIB),
            "MessageRetentionPeriod": (60, 1_209_600),
            "DelaySeconds": (0, 900),
            "ReceiveMessageWaitTimeSeconds": (0, 20),
            "KmsDataKeyReusePeriodSeconds": (60, 86_400),
        }.items():
            for value in (least - 1, most + 1, "many"):
                with refused("InvalidAttributeValue"):
                    apply(**{name: value})
    assert queue.attributes() == before
    with refused("InvalidAttributeName"):
        queue.attributes("Colour")
    for attribute in ({"DeduplicationScope": "planet"}, {"FifoThroughputLimit": "perMessageGroupId"}):
        with refused("InvalidAttributeValue"):
            fifo.set(**attribute)
    for action, name, values in [
        (queue.receive_message, "MaxNumberOfMessages", (0, 11)),
        (queue.receive_message, "WaitTimeSeconds", (-1, 21)),
        (queue.receive_message, "VisibilityTimeout", (-1, 43_201)),
        (queue.send, "DelaySeconds", (-1, 901)),
    ]:
        for value in values:
            with refused("InvalidParameterValue"):
                action(**{name: value})


def test_trap_17_batches_fail_whole_or_by_entry(create, queue, fifo):
    good = {"MessageBody": "good"}
    for code, batch in [
        ("EmptyBatchRequest", []),
        ("TooManyEntriesInBatchRequest", entries([good] * 11)),
        ("BatchEntryIdsNotDistinct", [good | {"Id": "same"}] * 2),
        ("InvalidBatchEntryId", entries([good, good | {"Id": "a b"}])),
        ("InvalidBatchEntryId", entries([good, good | {"Id": "x" * 81}])),
        ("BatchRequestTooLong", entries([good] + [{"MessageBody": "x" * (MIB // 2)}] * 2)),
    ]:
        with refused(LEGACY + code):
            queue.send_message_batch(Entries=batch)
    for partial in ({"MessageGroupId": "g"}, {"MessageDeduplicationId": "d"}):
        with refused("InvalidParameterValue"):
            fifo.send_message_batch(Entries=entries([good | fifo.addressed("g", "e"), good | partial]))
    assert queue.poll() == fifo.poll() == []

    def failures(reply):
        assert ids(reply["Successful"]) == ["0"]
        assert all(failure["SenderFault"] is True and failure["Message"] for failure in reply["Failed"])
        return {failure["Id"]: failure["Code"] for failure in reply["Failed"]}

    small = create(MaximumMessageSize=1024)
    reply = small.send_message_batch(Entries=entries([good, {"MessageBody": "\0"}, {"MessageBody": "x" * 1025}]))
    assert failures(reply) == {"1": "InvalidMessageContents", "2": "InvalidParameterValue"}
    handles = entries({"ReceiptHandle": handle} for handle in (small.one()["ReceiptHandle"], "garbage"))
    reply = small.change_message_visibility_batch(Entries=[entry | {"VisibilityTimeout": 60} for entry in handles])
    assert failures(reply) == failures(small.delete_message_batch(Entries=handles)) == {"1": "ReceiptHandleIsInvalid"}
    small.settles_at()


def test_trap_18_purging_and_recreating_must_wait_a_minute(cluster, queue):
    elsewhere = cluster.client(1)
    queue.purge_queue()
    with refused(LEGACY + "PurgeQueueInProgress"):
        queue.through(elsewhere).purge_queue()
    queue.delete_queue()
    with refused(LEGACY + "QueueDeletedRecently"):
        elsewhere.create_queue(QueueName=queue.name)
