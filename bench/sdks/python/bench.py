"""Pushes, receives and acks messages in one process: `bench.py fabriq|aws QUEUE SECONDS`."""

import collections
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

BODY_BYTES = 200
UNDER_WAY_MAX = 12_000
SQS_BATCH = 10
SQS_SENDERS = 4
SQS_RECEIVERS = 8
DRAIN_SECONDS = 60


class Run:
    """Makes the bodies, and checks that each comes once."""

    def __init__(self, seconds):
        self.started = self.last_ack = time.monotonic()
        self.ends = self.started + seconds
        self.awaited = set()
        self.acked = 0
        self.lock = threading.Lock()

    def batches(self, size):
        while time.monotonic() < self.ends:
            if len(self.awaited) + size > UNDER_WAY_MAX:
                time.sleep(0.001)
                continue
            text = os.urandom(size * BODY_BYTES // 2).hex()
            bodies = [text[at : at + BODY_BYTES] for at in range(0, len(text), BODY_BYTES)]
            self.awaited.update(bodies)
            yield bodies

    def count(self, bodies):
        """Takes bodies whose acks are confirmed. One that was not sent, or has come before, is a `KeyError`."""
        with self.lock:
            for body in bodies:
                self.awaited.remove(body)
            self.acked += len(bodies)
            self.last_ack = time.monotonic()

    def measure(self, senders, receivers):
        """Each receiver is called again and again, until all that the senders sent has been acked."""

        def receive_all(receive):
            while self.awaited or not all(sender.done() for sender in sending):
                if time.monotonic() > self.ends + DRAIN_SECONDS:
                    raise TimeoutError(f"{len(self.awaited)} messages never came")
                receive()

        with ThreadPoolExecutor(len(senders) + len(receivers)) as pool:
            sending = [pool.submit(send) for send in senders]
            for thread in [*sending, *(pool.submit(receive_all, receive) for receive in receivers)]:
                thread.result()
        return {"messages": self.acked, "seconds": self.last_ack - self.started}


def with_fabriq(queue, seconds):
    import fabriq

    unconfirmed = collections.deque()

    def send():
        with client.producer(queue) as producer:
            for bodies in run.batches(100):
                for body in bodies:
                    producer.send(body)

    def receive():
        delivery = consumer.receive(wait=0.005)
        if delivery:
            unconfirmed.append((delivery.ack_nowait(), delivery.text))
        bodies = []
        while unconfirmed and unconfirmed[0][0].done():
            ack, body = unconfirmed.popleft()
            ack.result()
            bodies.append(body)
        if bodies:
            run.count(bodies)

    with fabriq.connect() as client, client.consume(queue) as consumer:
        run = Run(seconds)
        return run.measure([send], [receive])


def with_aws(queue, seconds):
    import boto3
    from botocore.config import Config

    config = Config(max_pool_connections=SQS_SENDERS + SQS_RECEIVERS, parameter_validation=False, proxies={})
    sqs = boto3.client("sqs", endpoint_url=os.environ["SQS_ENDPOINT"], region_name="us-east-1", config=config)
    url = sqs.get_queue_url(QueueName=queue)["QueueUrl"]

    def call(operation, member, values):
        entries = [{"Id": str(number), member: value} for number, value in enumerate(values)]
        if failed := operation(QueueUrl=url, Entries=entries).get("Failed"):
            raise RuntimeError(failed)

    def send():
        for bodies in run.batches(SQS_BATCH):
            call(sqs.send_message_batch, "MessageBody", bodies)

    def receive():
        answer = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=SQS_BATCH, WaitTimeSeconds=1)
        if messages := answer.get("Messages"):
            call(sqs.delete_message_batch, "ReceiptHandle", [message["ReceiptHandle"] for message in messages])
            run.count([message["Body"] for message in messages])

    run = Run(seconds)
    return run.measure([send] * SQS_SENDERS, [receive] * SQS_RECEIVERS)


if __name__ == "__main__":
    side, queue_name, length = sys.argv[1:]
    print(json.dumps({"fabriq": with_fabriq, "aws": with_aws}[side](queue_name, float(length))))
