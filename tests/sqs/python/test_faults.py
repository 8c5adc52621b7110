"""What clients see when a node ends."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from queues import bodies, numbered, parked_poll, refused

pytestmark = pytest.mark.once


def test_pollers_see_no_error_while_another_node_is_killed(cluster, create):
    # A short visibility timeout brings back whatever the dying node leased without answering.
    standard, fifo, idle = create(VisibilityTimeout=5), create(fifo=True, VisibilityTimeout=5), create()
    pollers, patient = [cluster.client(1), cluster.client(2)], cluster.client(1, attempts=10)
    received, done = {standard: set(), fifo: set(), idle: set()}, threading.Event()

    def consume(queue, client, wait):
        while not done.is_set():
            received[queue].update(bodies(queue.through(client).poll(wait=wait)))
            done.wait(0.02)

    def exchange(texts):
        for queue in (standard, fifo):
            for body in texts:
                queue.through(patient).send(body, group=body)

        def all_arrived():
            for loop in loops:
                assert not loop.done(), loop.exception()
            return received[standard] >= set(texts) and received[fifo] >= set(texts)

        eventually(all_arrived, "the pollers to receive every message", within=30)

    texts = numbered(60)
    with ThreadPoolExecutor(6) as pool:
        loops = [pool.submit(consume, queue, client, wait) for queue in received for wait, client in enumerate(pollers)]
        try:
            exchange(texts[:20])
            recovered = cluster.signal(0, signal.SIGKILL)
            try:
                exchange(texts[20:40])
            finally:
                recovered()
            exchange(texts[40:])
        finally:
            done.set()
    assert [loop.exception() for loop in loops] == [None] * 6
    assert received[idle] == set()


def test_a_long_poll_gets_an_error_to_retry_when_its_node_is_stopped(cluster, queue):
    with parked_poll(queue.through(cluster.client(1))) as poll:
        recovered = cluster.signal(1, signal.SIGTERM)
        try:
            with refused("ServiceUnavailable"):
                poll.result(10)
        finally:
            recovered()


def test_celerys_poll_is_answered_empty_when_its_node_is_stopped(cluster, queue):
    """Celery takes a 503 for an empty answer anyway, but with kombu 5.7.0 its worker then ends."""
    client = cluster.client(1)
    as_celery = {"User-Agent": "Mozilla/5.0 (compatible; pycurl)"}
    client.meta.events.register("before-send", lambda request, **_: request.headers.update(as_celery))
    with parked_poll(queue.through(client)) as poll:
        recovered = cluster.signal(1, signal.SIGTERM)
        try:
            assert poll.result(10) == []
        finally:
            recovered()


def test_without_a_majority_a_poll_gets_an_error_to_retry(cluster, create, queue, fifo):
    idle = create()
    for each in (queue, fifo):
        each.send("there")
    with ThreadPoolExecutor(6) as pool, cluster.without_majority():
        for poll in [pool.submit(each.poll, wait=wait) for each in (idle, queue, fifo) for wait in (0, 2)]:
            with refused("ServiceUnavailable"):
                poll.result()


def test_handles_and_deduplication_outlive_the_node_that_issued_them(cluster, queue, fifo):
    held = []
    for each in (queue, fifo):
        doomed = each.through(cluster.client(2))
        sent = [doomed.send(body, group=body, dedup=body) for body in numbered(8)]
        held += [(each, message) for message in doomed.take(8, VisibilityTimeout=600)]
    recovered = cluster.signal(2, signal.SIGKILL)
    try:
        survivor = cluster.client(0, attempts=10)
        for each, message in held[::2]:
            each.through(survivor).delete(message)
    finally:
        recovered()

    restarted = cluster.client(2, attempts=10)
    for each, message in held[1::2]:
        each.through(restarted).delete(message)
    again = [fifo.through(restarted).send(body, group=body, dedup=body) for body in numbered(8)]
    assert [result["MessageId"] for result in again] == [result["MessageId"] for result in sent]
    queue.settles_at()
    fifo.settles_at()
