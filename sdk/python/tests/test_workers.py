import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import fabriq
from fabriq import WorkReport
from harness import eventually


def test_a_task_that_times_out_is_nacked_and_its_late_result_ignored(client, queue, other):
    stop, second_ran = threading.Event(), threading.Event()

    def handle(task):
        if task.attempt == 1:
            second_ran.wait(15)
            stop.set()
        second_ran.set()
        return [(other, str(task.attempt))]

    client.push(queue, "x")
    assert client.work(queue, handle, timeout=0.3, stop=stop) == WorkReport(succeeded=1, failed=1)
    assert (client.pop(other, wait=10).text, client.get_queue(other)["pushed"]) == ("2", 1)


def test_none_among_a_handlers_outputs_is_skipped(cluster, client, queue, other):
    async def main():
        stop = asyncio.Event()

        async def handle(task):
            if task.text == "none":
                return await asyncio.gather(asyncio.sleep(0), asyncio.sleep(0))
            stop.set()
            return iter([None, (other, "x"), None])

        async with await fabriq.aio.connect(cluster.url) as client:
            return await client.work(queue, handle, stop=stop)

    for body in ("none", "one"):
        client.push(queue, body, key="in order")
    assert asyncio.run(asyncio.wait_for(main(), 15)) == WorkReport(succeeded=2)
    assert client.get_queue(other)["pushed"] == 1


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda to: {"to": to, "body": "x"}, "a value of type dict"),
        (lambda to: "", "a value of type str"),
        (lambda to: 0, "a value of type int"),
        (lambda to: (to, "x"), "item 0, of type str, is not a pair"),
        (lambda to: [(to, "x", "y")], "item 0, of type tuple, is not a pair"),
        (lambda to: [(to, "x"), None, {"queue": to, "body": "x"}], "item 2, of type dict, is not a pair"),
    ],
)
def test_a_result_that_is_not_outputs_fails_the_attempt(client, queue, other, result, cause):
    stop = threading.Event()

    def handle(task):
        stop.set()
        return result(other)

    client.set_queue(queue, max_attempts=1, dead_letter=other)
    client.push(queue, "in")
    assert client.work(queue, handle, stop=stop) == WorkReport(failed=1)
    assert cause in client.pop(other, wait=10).origin.error
    assert client.pop(other) is None


def test_what_was_taken_ahead_goes_back_when_tasks_stall(client, queue):
    stop, stalled, seen = threading.Event(), threading.Event(), []

    def handle(task):
        seen.append(task.id)
        if len(seen) == 5:
            stalled.set()
            stop.wait(15)

    with client.producer(queue) as producer:
        for _ in range(100):
            producer.send("x")
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(client.work, queue, handle, stop=stop)
        assert stalled.wait(15)
        eventually(lambda: client.get_queue(queue)["ready"] == 95, "the rest to be given back")
        stop.set()
    assert report.result() == WorkReport(succeeded=5)
    assert client.pop(queue).attempt == 1


def test_a_worker_rests_after_a_full_queue_refused_an_output(client, queue, other):
    stop, starts = threading.Event(), []

    def handle(task):
        starts.append(time.monotonic())
        if len(starts) == 2:
            stop.set()
            return None
        return [(other, "x")]

    client.set_queue(other, max_messages=1)
    client.push(other, "fills it")
    client.push(queue, "first")
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(client.work, queue, handle, stop=stop)
        eventually(lambda: client.get_queue(queue)["delayed"] or stop.is_set(), "the refusal")
        client.push(queue, "second")
    assert report.result() == WorkReport(succeeded=1, unconfirmed=1)
    assert starts[1] - starts[0] >= 1


def test_a_worker_ends_when_a_queue_is_missing(client, queue):
    client.push(queue, "x")
    for source in ("missing", queue):
        with pytest.raises(fabriq.Error) as raised:
            client.work(source, lambda task: [("missing", "x")])
        assert raised.value.kind == "not_found"


def test_cancelling_a_worker_releases_its_task(cluster, queue):
    async def main():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def handle(task):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with await fabriq.aio.connect(cluster.url) as client:
            await client.push(queue, "x")
            worker = asyncio.create_task(client.work(queue, handle, concurrency=2))
            await started.wait()
            worker.cancel()
            await cancelled.wait()
            assert (await client.pop(queue, wait=10)).attempt == 1

    asyncio.run(asyncio.wait_for(main(), 15))
