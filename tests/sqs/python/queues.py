"""Shorthands over boto3, and the parts of SQS that the tests work out for themselves."""

import functools
import hashlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

from harness import eventually

MIB = 1 << 20
LEGACY = "AWS.SimpleQueueService."
NO_QUEUE = LEGACY + "NonExistentQueue"
COUNTS = [f"ApproximateNumberOfMessages{state}" for state in ("", "NotVisible", "Delayed")]
STATUSES = {
    LEGACY + "PurgeQueueInProgress": 403,
    "ReceiptHandleIsInvalid": 404,
    "ResourceNotFoundException": 404,
    "ServiceUnavailable": 503,
}


class Queue:
    """A queue as one client sees it. Methods that it lacks are the client's, with QueueUrl filled in."""

    def __init__(self, client, url):
        self.client, self.url, self.name = client, url, url.rsplit("/", 1)[1]

    def __getattr__(self, action):
        return functools.partial(getattr(self.client, action), QueueUrl=self.url)

    def through(self, client):
        return Queue(client, self.url)

    def attributes(self, *names):
        return self.get_queue_attributes(AttributeNames=list(names or ["All"])).get("Attributes", {})

    def arn(self):
        return self.attributes("QueueArn")["QueueArn"]

    def set(self, **attributes):
        self.set_queue_attributes(Attributes=strings(attributes))

    def addressed(self, group, dedup):
        """The ids that a message needs. On a FIFO queue they default to one group and no duplicates."""
        if self.name.endswith(".fifo"):
            return {"MessageGroupId": group or "g", "MessageDeduplicationId": dedup or unique()}
        return {"MessageGroupId": group} if group else {}

    def send(self, body="body", group=None, dedup=None, **options):
        return self.send_message(MessageBody=body, **self.addressed(group, dedup), **options)

    def send_all(self, texts, group=None):
        for start in range(0, len(texts), 10):
            batch = [{"MessageBody": text, **self.addressed(group, None)} for text in texts[start : start + 10]]
            assert "Failed" not in self.send_message_batch(Entries=entries(batch))

    def poll(self, count=10, wait=0, **options):
        """One ReceiveMessage, which asks for every attribute unless told otherwise."""
        options = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"], **options}
        return self.receive_message(MaxNumberOfMessages=count, WaitTimeSeconds=wait, **options).get("Messages", [])

    def take(self, count, **options):
        """Polls until `count` messages have come."""
        taken = []

        def has_all():
            while len(taken) < count and (more := self.poll(min(10, count - len(taken)), wait=2, **options)):
                taken.extend(more)
            return len(taken) >= count

        eventually(has_all, f"{count} messages from {self.name}")
        return taken

    def one(self, **options):
        [message] = self.take(1, **options)
        return message

    def delete(self, message):
        self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        self.change_message_visibility(ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds)

    def counts(self):
        attributes = self.attributes(*COUNTS)
        return tuple(int(attributes[name]) for name in COUNTS)

    def settles_at(self, visible=0, in_flight=0, delayed=0):
        expected = (visible, in_flight, delayed)
        eventually(lambda: self.counts() == expected, f"visible, in-flight and delayed counts of {expected}")


def unique():
    return uuid.uuid4().hex[:16]


def strings(attributes):
    return {name: str(value) for name, value in attributes.items()}


def entries(batch):
    return [{"Id": str(index), **entry} for index, entry in enumerate(batch)]


def ids(results):
    return sorted(result["Id"] for result in results)


def bodies(messages):
    return [message["Body"] for message in messages]


def numbered(count):
    return [f"{number:06}" for number in range(count)]


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


def binary(value, kind="Binary"):
    return {"DataType": kind, "BinaryValue": value}


def md5(body):
    return hashlib.md5(body.encode()).hexdigest()


def attributes_md5(attributes):
    def sized(data):
        return len(data).to_bytes(4, "big") + data

    digest = hashlib.md5()
    for name, value in sorted(attributes.items()):
        tag, data = (b"\2", value["BinaryValue"]) if "BinaryValue" in value else (b"\1", value["StringValue"].encode())
        digest.update(sized(name.encode()) + sized(value["DataType"].encode()) + tag + sized(data))
    return digest.hexdigest()


@contextmanager
def refused(*codes, status=None):
    """Expects an error with one of these legacy codes, and with the HTTP status that goes with it."""
    with pytest.raises(ClientError) as caught:
        yield caught
    error, metadata = caught.value.response["Error"], caught.value.response["ResponseMetadata"]
    assert error["Code"] in codes, error
    assert metadata["HTTPStatusCode"] == (status or STATUSES.get(error["Code"], 400)), error


@contextmanager
def lasting(at_least=0, at_most=5):
    started = time.monotonic()
    yield
    assert at_least <= time.monotonic() - started <= at_most


@contextmanager
def parked_poll(queue):
    """Yields the future of a 20 s poll that the server is holding."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(queue.poll, wait=20)
        assert not wait([future], timeout=0.3).done, f"the poll was not held: {future.result()}"
        yield future


def redrive_policy(dead_letters, receives):
    return json.dumps({"deadLetterTargetArn": dead_letters.arn(), "maxReceiveCount": receives})


def exhaust(source, dead_letters, count):
    """Polls without ever deleting until `count` messages are dead letters. Returns the deliveries on the way."""
    deliveries = []

    def have_moved():
        deliveries.extend(source.poll(VisibilityTimeout=0))
        return dead_letters.counts()[0] == count

    eventually(have_moved, f"{count} dead letters")
    return deliveries
