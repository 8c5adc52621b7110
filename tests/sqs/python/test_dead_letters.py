"""Redrive policies, and the tasks that move dead letters back."""

import json
import time

import pytest

from harness import eventually
from queues import bodies, exhaust, numbered, redrive_policy, refused, text

BAD_POLICY = ("InvalidParameterValue", "InvalidAttributeValue")


@pytest.fixture
def dead(create):
    return create()


@pytest.fixture
def source(create, dead):
    return create(RedrivePolicy=redrive_policy(dead, 1))


def task_in_state(sqs, dead, status):
    def latest():
        [task] = sqs.list_message_move_tasks(SourceArn=dead.arn())["Results"]
        return task["Status"] == status and task

    return eventually(latest, f"the move task to be {status}")


def test_a_dead_letter_keeps_its_identity(source, dead):
    sent = source.send("poison", MessageAttributes={"n": text("1", "Number.int")})
    [delivery] = exhaust(source, dead, 1)
    letter = dead.one()
    assert (letter["MessageId"], letter["Body"]) == (sent["MessageId"], "poison")
    assert letter["MessageAttributes"] == delivery["MessageAttributes"]
    assert letter["Attributes"]["SentTimestamp"] == delivery["Attributes"]["SentTimestamp"]
    assert letter["Attributes"]["ApproximateReceiveCount"] == "2"
    assert letter["Attributes"]["DeadLetterQueueSourceArn"] == source.arn()
    source.settles_at()


def test_the_move_waits_for_a_receive(source, dead):
    source.send()
    source.one(VisibilityTimeout=1)
    assert dead.poll(wait=2) == []
    assert exhaust(source, dead, 1) == []


def test_redrive_policies_are_checked(queue, fifo, dead):
    missing = json.dumps({"deadLetterTargetArn": dead.arn() + "-missing", "maxReceiveCount": 1})
    for policy in ["{", "{}", missing, redrive_policy(dead, 0), redrive_policy(dead, 1001), redrive_policy(fifo, 1)]:
        with refused(*BAD_POLICY):
            queue.set(RedrivePolicy=policy)
    with refused(*BAD_POLICY):
        fifo.set(RedrivePolicy=redrive_policy(dead, 1))
    queue.set(RedrivePolicy=redrive_policy(dead, "1000"))
    assert int(json.loads(queue.attributes()["RedrivePolicy"])["maxReceiveCount"]) == 1000


def test_redrive_allow_policy_chooses_the_sources(create, dead):
    allowed, other, policy = create(), create(), redrive_policy(dead, 1)
    dead.set(RedriveAllowPolicy=json.dumps({"redrivePermission": "denyAll"}))
    with refused(*BAD_POLICY):
        allowed.set(RedrivePolicy=policy)
    dead.set(RedriveAllowPolicy=json.dumps({"redrivePermission": "byQueue", "sourceQueueArns": [allowed.arn()]}))
    allowed.set(RedrivePolicy=policy)
    with refused(*BAD_POLICY):
        other.set(RedrivePolicy=policy)


def test_list_dead_letter_source_queues(create, dead):
    cleared, *sources = (create(RedrivePolicy=redrive_policy(dead, 1)) for _ in range(4))
    cleared.set(RedrivePolicy="")
    assert "RedrivePolicy" not in cleared.attributes()
    urls = sorted(source.url for source in sources)
    assert sorted(dead.list_dead_letter_source_queues()["queueUrls"]) == urls
    first = dead.list_dead_letter_source_queues(MaxResults=2)
    last = dead.list_dead_letter_source_queues(MaxResults=2, NextToken=first["NextToken"])
    assert (len(first["queueUrls"]), sorted(first["queueUrls"] + last["queueUrls"])) == (2, urls)
    assert "NextToken" not in last


def test_start_message_move_task_returns_each_message_to_its_origin(sqs, create, source, dead):
    origins = [source, create(RedrivePolicy=redrive_policy(dead, 1))]
    before = []
    for count, origin in enumerate(origins, 1):
        origin.send(origin.name, MessageAttributes={"n": text("v")})
        before += exhaust(origin, dead, count)
    assert sqs.start_message_move_task(SourceArn=dead.arn())["TaskHandle"]

    task = task_in_state(sqs, dead, "COMPLETED")
    assert (task["ApproximateNumberOfMessagesMoved"], task["ApproximateNumberOfMessagesToMove"]) == (2, 2)
    assert task["SourceArn"] == dead.arn()
    assert abs(task["StartedTimestamp"] / 1000 - time.time()) < 60
    assert not {"TaskHandle", "DestinationArn"} & set(task)
    dead.settles_at()
    for origin, old in zip(origins, before, strict=True):
        new = origin.one()
        assert (new["Body"], new["MessageAttributes"]) == (origin.name, old["MessageAttributes"])
        assert new["MessageId"] != old["MessageId"]
        assert int(new["Attributes"]["SentTimestamp"]) > int(old["Attributes"]["SentTimestamp"])
        assert new["Attributes"]["ApproximateReceiveCount"] == "1"


def test_list_message_move_tasks_has_the_newest_first(sqs, create, source, dead):
    destinations = [create(), create()]
    for destination in destinations:
        source.send(destination.name)
        exhaust(source, dead, 1)
        sqs.start_message_move_task(SourceArn=dead.arn(), DestinationArn=destination.arn())
        assert destination.one()["Body"] == destination.name
        assert task_in_state(sqs, dead, "COMPLETED")["DestinationArn"] == destination.arn()
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn(), MaxResults=10)["Results"]
    assert [task["DestinationArn"] for task in tasks] == [each.arn() for each in reversed(destinations)]


def test_a_move_task_keeps_the_order_of_a_fifo_group(sqs, create):
    dead = create(fifo=True)
    source = create(fifo=True, RedrivePolicy=redrive_policy(dead, 1))
    source.send_all(numbered(5))
    exhaust(source, dead, 5)
    sqs.start_message_move_task(SourceArn=dead.arn())
    source.settles_at(visible=5)
    assert bodies(source.poll(wait=5)) == numbered(5)


def test_cancel_message_move_task_stops_it_without_rollback(cluster, sqs, source, dead):
    source.send_all(numbered(30))
    exhaust(source, dead, 30)
    handle = sqs.start_message_move_task(SourceArn=dead.arn(), MaxNumberOfMessagesPerSecond=1)["TaskHandle"]
    running = task_in_state(cluster.client(1), dead, "RUNNING")
    assert (running["TaskHandle"], running["MaxNumberOfMessagesPerSecond"]) == (handle, 1)
    with refused("InvalidParameterValue", "AWS.SimpleQueueService.UnsupportedOperation"):
        sqs.start_message_move_task(SourceArn=dead.arn())
    eventually(lambda: source.counts()[0], "the first message to move")

    at_cancel = cluster.client(2).cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    cancelled = task_in_state(sqs, dead, "CANCELLED")
    moved = cancelled["ApproximateNumberOfMessagesMoved"]
    assert "TaskHandle" not in cancelled
    assert max(at_cancel, 1) <= moved < 30
    source.settles_at(visible=moved)
    dead.settles_at(visible=30 - moved)


def test_bad_move_tasks_are_refused(sqs, source, dead):
    with refused("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=source.arn())
    with refused("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=dead.arn(), MaxNumberOfMessagesPerSecond=501)
    with refused("ResourceNotFoundException"):
        sqs.start_message_move_task(SourceArn=dead.arn() + "-missing")
    with refused("ResourceNotFoundException"):
        sqs.start_message_move_task(SourceArn=dead.arn(), DestinationArn=source.arn() + "-missing")
    with refused("InvalidParameterValue"):
        sqs.cancel_message_move_task(TaskHandle="garbage")
    assert "Results" not in sqs.list_message_move_tasks(SourceArn=dead.arn())


def test_the_sources_of_a_deleted_dead_letter_queue_hold_its_letters_until_it_is_back(cluster, source, dead):
    policy = source.attributes()["RedrivePolicy"]
    source.send("poison")
    dead.delete_queue()
    source.set(DelaySeconds=0)
    assert source.attributes().get("RedrivePolicy") == policy
    counts = [source.one(VisibilityTimeout=0)["Attributes"]["ApproximateReceiveCount"] for _ in range(3)]
    assert counts == ["1", "2", "3"]

    # SQS's own CreateQueue would have to wait a minute.
    cluster.cli("queue", "create", dead.name)
    exhaust(source, dead, 1)
    assert dead.one()["Body"] == "poison"
    source.settles_at()


def test_what_would_expire_into_a_deleted_dead_letter_queue_is_held_until_it_is_back(cluster, create, source, dead):
    clock = create()
    cluster.cli("queue", "set", source.name, "--retention=1s", "--dead-letter-expired")
    cluster.cli("queue", "set", clock.name, "--retention=3s")
    dead.delete_queue()
    source.send("expired")
    clock.send()
    clock.settles_at()
    assert source.counts() == (1, 0, 0)

    cluster.cli("queue", "create", dead.name)
    assert dead.one()["Body"] == "expired"
    source.settles_at()


def test_a_letter_that_outlives_the_retention_while_it_is_held_still_arrives(cluster, create, source, dead):
    clock = create()
    cluster.cli("queue", "set", source.name, "--retention=2s", "--max-attempts=1")
    cluster.cli("queue", "set", clock.name, "--retention=3s")
    dead.delete_queue()
    source.send("spent")
    source.one(VisibilityTimeout=0)
    clock.send()
    clock.settles_at()

    cluster.cli("queue", "create", dead.name)
    assert dead.one()["Body"] == "spent"
    source.settles_at()


def test_a_source_may_be_given_another_dead_letter_queue_for_a_deleted_one(create, source, dead):
    other = create()
    source.send("poison")
    dead.delete_queue()
    source.set(RedrivePolicy=redrive_policy(other, 1))
    exhaust(source, other, 1)
    assert other.one()["Body"] == "poison"


def test_a_dead_letter_queue_in_another_region_is_refused(queue, dead):
    with refused("InvalidParameterValue"):
        queue.set(RedrivePolicy=redrive_policy(dead, 1).replace("us-east-1", "eu-west-1"))
