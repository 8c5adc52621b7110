"""What an access key can do through each action, and that it reaches nothing beyond its names and prefixes."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

from harness import eventually
from queues import COUNTS, bodies, entries, exhaust, numbered, redrive_policy, refused, unique

MINE, THEIRS = "mine-*", "theirs-*"
PUSH, POP, ADMIN, ANY = {"push", "admin"}, {"pop", "admin"}, {"admin"}, {"push", "pop", "admin", "see"}


def named(prefix):
    return prefix.replace("*", unique())


def denied():
    return refused("AccessDenied", "AccessDeniedException", status=403)


def succeeds(call):
    with suppress(ClientError):
        return call()


def new_key(cluster, *rights):
    """The key's id, and a client with it on another node than the tests' own."""
    url = urlsplit(cluster.cli("key", "create", unique(), *rights).decode().strip())
    client = cluster.client(1, aws_access_key_id=url.username, aws_secret_access_key=url.password)
    eventually(lambda: succeeds(client.list_queues), "the node to know the key", within=60)
    return url.username, client


@pytest.fixture(scope="module")
def holder(cluster):
    """Gives a client that has these rights."""
    return functools.cache(lambda *rights: new_key(cluster, *rights)[1])


@pytest.fixture
def mine(create):
    return create(named(MINE))


@pytest.fixture
def theirs(create):
    return create(named(THEIRS))


def handle(queue):
    queue.send()
    return {"ReceiptHandle": queue.one(VisibilityTimeout=600)["ReceiptHandle"]}


def with_message(queue, _):
    queue.send()
    return {}


def with_tag(queue, _):
    queue.tag_queue(Tags={"team": "a"})
    return {"TagKeys": ["team"]}


def permission(*_):
    return {"Label": "label", "AWSAccountIds": ["111122223333"], "Actions": ["SendMessage"]}


def with_permission(queue, _):
    queue.add_permission(**permission())
    return {"Label": "label"}


def move(queue, create):
    source = create(named(MINE), RedrivePolicy=redrive_policy(queue, 1))
    return {"SourceArn": queue.arn(), "DestinationArn": source.arn()}


def with_task(queue, create):
    queue.send_all(numbered(120))
    task = queue.client.start_message_move_task(**move(queue, create), MaxNumberOfMessagesPerSecond=1)
    return {"TaskHandle": task["TaskHandle"]}


# For each action the scopes that allow it, and a function that readies a queue and returns the parameters.
ACTIONS = {
    "send_message": (PUSH, lambda *_: {"MessageBody": "body"}),
    "send_message_batch": (PUSH, lambda *_: {"Entries": entries([{"MessageBody": "body"}])}),
    "receive_message": (POP, with_message),
    "delete_message": (POP, lambda queue, _: handle(queue)),
    "delete_message_batch": (POP, lambda queue, _: {"Entries": entries([handle(queue)])}),
    "change_message_visibility": (POP, lambda queue, _: handle(queue) | {"VisibilityTimeout": 0}),
    "change_message_visibility_batch": (
        POP,
        lambda queue, _: {"Entries": entries([handle(queue) | {"VisibilityTimeout": 0}])},
    ),
    "get_queue_url": (ANY, lambda queue, _: {"QueueName": queue.name}),
    "get_queue_attributes": (ANY, lambda *_: {"AttributeNames": ["All"]}),
    "list_queue_tags": (ANY, lambda *_: {}),
    "list_dead_letter_source_queues": (ANY, lambda *_: {}),
    "list_message_move_tasks": (ANY, lambda queue, _: {"SourceArn": queue.arn()}),
    "create_queue": (ADMIN, lambda queue, _: {"QueueName": queue.name + "-new"}),
    "delete_queue": (ADMIN, lambda *_: {}),
    "purge_queue": (ADMIN, with_message),
    "set_queue_attributes": (ADMIN, lambda *_: {"Attributes": {"DelaySeconds": "5"}}),
    "tag_queue": (ADMIN, lambda *_: {"Tags": {"team": "a"}}),
    "untag_queue": (ADMIN, with_tag),
    "add_permission": (ADMIN, permission),
    "remove_permission": (ADMIN, with_permission),
    "start_message_move_task": (ADMIN, move),
    "cancel_message_move_task": (ADMIN, with_task),
}


def tasks(queue):
    return queue.client.list_message_move_tasks(SourceArn=queue.arn()).get("Results", [])


def state(queue):
    """All that an action could change, but for counts that a move task is changing."""
    statuses = [task["Status"] for task in tasks(queue)]
    attributes = {name: value for name, value in queue.attributes().items() if not (statuses and name in COUNTS)}
    names = queue.client.list_queues(QueueNamePrefix=queue.name)["QueueUrls"]
    return attributes, queue.list_queue_tags().get("Tags"), statuses, names


@pytest.mark.once
def test_no_action_is_left_out(sqs):
    assert {*ACTIONS, "list_queues"} == set(sqs.meta.method_to_api_mapping)


@pytest.mark.parametrize("action", ACTIONS)
def test_an_action_needs_its_scope(sqs, create, mine, holder, action):
    scopes, ready = ACTIONS[action]

    def parameters():
        shape = sqs.meta.service_model.operation_model(sqs.meta.method_to_api_mapping[action]).input_shape
        return ready(mine, create) | ({"QueueUrl": mine.url} if "QueueUrl" in shape.members else {})

    given, before = parameters(), state(mine)
    for rights in [("--admin", THEIRS), *((f"--{scope}", MINE) for scope in ANY - scopes)]:
        with denied():
            getattr(holder(*rights), action)(**given)
    assert state(mine) == before

    for turn, scope in enumerate(sorted(scopes)):
        answer = getattr(holder(f"--{scope}", MINE), action)(**(parameters() if turn else given))
        assert not answer.get("Failed")
    if action == "create_queue":
        sqs.delete_queue(QueueUrl=answer["QueueUrl"])


@pytest.mark.parametrize("scope", sorted(ANY))
def test_a_list_shows_only_the_keys_names(create, holder, scope):
    stem = unique()
    names = [create(f"{stem}-{letter}").name for letter in "abcde"]
    client = holder(f"--{scope}", names[1], f"--{scope}", names[3])

    def listed(**options):
        pages = client.get_paginator("list_queues").paginate(**options)
        return [url.rsplit("/", 1)[1] for page in pages for url in page.get("QueueUrls", [])]

    assert listed() == listed(QueueNamePrefix=stem) == listed(PaginationConfig={"PageSize": 1}) == names[1::2]
    assert listed(QueueNamePrefix=names[0]) == []


def test_a_right_on_a_name_covers_no_longer_name(create, queue, holder):
    longer = create(queue.name + "-dead")
    client = holder("--admin", queue.name)
    queue.through(client).send()
    assert [url.rsplit("/", 1)[1] for url in client.list_queues()["QueueUrls"]] == [queue.name]
    for action in ("send", "poll", "attributes", "purge_queue"):
        with denied():
            getattr(longer.through(client), action)()
    with denied():
        client.create_queue(QueueName=queue.name + "-new")
    longer.through(holder("--push", queue.name + "*")).send()


def test_a_key_goes_with_the_key_that_made_it(cluster, queue):
    maker = cluster.cli("key", "create", unique(), "--admin", "").decode().strip()
    _, client = new_key(cluster, "--push", queue.name, "--url", maker)
    queue.through(client).send()
    cluster.cli("key", "revoke", urlsplit(maker).username)
    eventually(lambda: not succeeds(client.list_queues), "the node to forget the key")
    with refused("InvalidClientTokenId", status=403):
        queue.through(client).send()


def test_a_refusal_does_not_tell_whether_a_queue_exists(holder):
    client, name = holder("--admin", MINE), named(THEIRS)
    with denied():
        client.get_queue_url(QueueName=name)
    with denied():
        client.send_message(QueueUrl=name, MessageBody="body")


def test_a_revoked_key_is_refused_and_its_poll_ends(cluster, mine):
    key, client = new_key(cluster, "--admin", MINE)
    queue = mine.through(client)
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(queue.poll, wait=20)
        assert not wait([poll], timeout=0.3).done
        cluster.cli("key", "revoke", key)
        # A poll that ran its course would be answered empty.
        with refused("AccessDenied", "AccessDeniedException", "InvalidClientTokenId", status=403):
            poll.result()
    with refused("InvalidClientTokenId", status=403):
        queue.send()
    mine.send("after")
    assert mine.one()["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_redrive_policy_needs_admin_on_both_queues(sqs, mine, theirs, holder):
    policy = redrive_policy(theirs, 1)
    missing = json.dumps({"deadLetterTargetArn": theirs.arn() + "-missing", "maxReceiveCount": 1})
    for client in [holder("--admin", MINE), holder("--admin", MINE, "--push", THEIRS, "--pop", THEIRS)]:
        for each in (policy, missing):
            with denied():
                mine.through(client).set(RedrivePolicy=each)
            with denied():
                client.create_queue(QueueName=mine.name + "-new", Attributes={"RedrivePolicy": each})
    assert "RedrivePolicy" not in mine.attributes()
    assert sqs.list_queues(QueueNamePrefix=mine.name)["QueueUrls"] == [mine.url]
    mine.through(holder("--admin", MINE, "--admin", THEIRS)).set(RedrivePolicy=policy)


def test_a_dead_letter_queue_gives_no_hold_on_its_sources(create, mine, theirs, holder):
    theirs.set(RedrivePolicy=redrive_policy(mine, 1))
    source = create(named(MINE), RedrivePolicy=redrive_policy(mine, 1))
    dead = mine.through(holder("--admin", MINE))
    assert [url.rsplit("/", 1)[1] for url in dead.list_dead_letter_source_queues()["queueUrls"]] == [source.name]
    dead.delete_queue()
    assert "RedrivePolicy" in theirs.attributes()
    assert "RedrivePolicy" in source.attributes()


def test_a_move_needs_push_on_its_destination(create, mine, theirs, holder):
    request = move(mine, create) | {"DestinationArn": theirs.arn()}
    mine.send("moved")
    for client in [holder("--admin", MINE), holder("--admin", MINE, "--pop", THEIRS)]:
        with denied():
            client.start_message_move_task(**request)
    assert tasks(mine) == []
    holder("--admin", MINE, "--push", THEIRS).start_message_move_task(**request)
    assert bodies(theirs.take(1)) == ["moved"]


@pytest.mark.parametrize("is_still_linked", [True, False])
def test_a_move_returns_nothing_to_a_source_beyond_the_key(create, mine, theirs, holder, is_still_linked):
    create(named(MINE), RedrivePolicy=redrive_policy(mine, 1))
    theirs.set(RedrivePolicy=redrive_policy(mine, 1))
    theirs.send("dead")
    exhaust(theirs, mine, 1)
    if not is_still_linked:
        theirs.set(RedrivePolicy="")
    # It may be refused at its start, or fail at the message.
    if succeeds(lambda: holder("--admin", MINE).start_message_move_task(SourceArn=mine.arn())):
        eventually(lambda: tasks(mine)[0]["Status"] != "RUNNING", "the task to end", within=60)
    assert theirs.poll() == []
    assert bodies(mine.take(1)) == ["dead"]


def test_a_receipt_handle_is_no_key_to_its_queue(mine, theirs, holder):
    receipt, queue = handle(theirs), mine.through(holder("--admin", MINE))
    for call in (queue.delete, lambda message: queue.hide(message, 0)):
        with refused("ReceiptHandleIsInvalid"):
            call(receipt)
    for answer in (
        queue.delete_message_batch(Entries=entries([receipt])),
        queue.change_message_visibility_batch(Entries=entries([receipt | {"VisibilityTimeout": 0}])),
    ):
        assert [failure["Code"] for failure in answer["Failed"]] == ["ReceiptHandleIsInvalid"]
    theirs.settles_at(in_flight=1)
