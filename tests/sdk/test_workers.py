"""Each SDK's worker loop on a healthy cluster."""

from exactness import assert_exact, numbered
from scenarios import scenario

NO_TASKS = {"succeeded": 0, "failed": 0, "released": 0, "unconfirmed": 0}
TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "shop=17"}


@scenario
def test_a_task_that_blocks_for_three_leases_runs_once(sdk):
    queue, to = sdk.api.queue(lease=4, backoff=0), sdk.api.queue()
    sdk.api.push(queue, {"body": "long"})
    worker = sdk.start("work", queue, concurrency=1, grace=20, block=13, to=to, suffix="!")
    worker.prints("started")
    rival = sdk.start("pop", queue, wait=120, then="ack")
    worker.until(lambda: rival.lines or sdk.api.stats(queue)["acked"], "the ack")
    assert worker.stop() == NO_TASKS | {"succeeded": 1}
    assert worker.printed("started") == [{"started": "long", "attempt": 1}]
    assert sdk.api.bodies(to) == ["long!"]

    sdk.api.push(queue, {"body": "for the rival"})
    assert rival.prints("body")["body"] == "for the rival"


@scenario
def test_a_stop_lets_running_tasks_finish_and_takes_no_more(sdk):
    queue, to = sdk.api.queue(), sdk.api.queue()
    sent = numbered(range(20), keys=20)
    sdk.api.push(queue, *sent)
    worker = sdk.start("work", queue, concurrency=3, grace=60, sleep=3, to=to, suffix="")
    worker.prints("started", 3)
    assert worker.stop() == NO_TASKS | {"succeeded": 3}
    assert len(worker.printed("started")) == 3
    sdk.api.reaches(to, ready=3)
    assert sdk.api.counts(queue, "acked", "leased") == (3, 0)
    left = sdk.api.drain(queue)
    assert_exact(sdk.api.drain(to) + left, sent)
    assert {message["attempt"] for message in left} == {1}


@scenario
def test_a_stop_releases_tasks_that_outlast_the_grace(sdk):
    queue = sdk.api.queue()
    sent = numbered(range(5), keys=5)
    sdk.api.push(queue, *sent)
    worker = sdk.start("work", queue, concurrency=2, grace=1, sleep=600)
    worker.prints("started", 2)
    assert worker.stop() == NO_TASKS | {"released": 2}
    left = sdk.api.drain(queue)
    assert_exact(left, sent)
    assert {message["attempt"] for message in left} == {1}


@scenario
def test_a_task_that_keeps_failing_becomes_a_dead_letter(sdk):
    dead, to = sdk.api.queue(), sdk.api.queue()
    queue = sdk.api.queue(max_attempts=3, dead_letter=dead, backoff=0)
    sdk.api.push(queue, {"body": "bad"})
    worker = sdk.start("work", queue, concurrency=2, grace=20, fail=True, to=to, suffix="")
    (letter,) = worker.until(lambda: sdk.api.pop(dead, wait=1), "the dead letter")
    assert worker.stop() == NO_TASKS | {"failed": 3}
    assert [task["attempt"] for task in worker.printed("started")] == [1, 2, 3]
    assert (letter["body"], letter["origin"]["attempts"]) == ("bad", 3)
    assert letter["origin"]["error"].split()[-1] == "no"
    assert sdk.api.counts(to, "pushed") == (0,)


@scenario
def test_trace_headers_pass_through_two_stages(sdk):
    first, second, last = (sdk.api.queue() for _ in range(3))
    sdk.start("work", first, concurrency=1, grace=20, to=second, suffix="a")
    sdk.start("work", second, concurrency=1, grace=20, to=last, suffix="b")
    for headers, carried in [(TRACE | {"region": "eu"}, TRACE), ({}, {})]:
        sdk.run("push", first, count=1, keys=0, headers=headers)
        message = sdk.run("pop", last, wait=60, then="ack")[0]
        assert (message["body"], message["headers"]) == ("0ab", carried)
