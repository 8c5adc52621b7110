"""What a receipt handle is good for, at each point of its life."""

import pytest

from queues import entries, ids, numbered, refused


def lapsed(queue):
    """A delivery whose visibility timeout has run out, and which nobody has received again."""
    queue.send()
    message = queue.one(VisibilityTimeout=1)
    queue.settles_at(visible=1)
    return message


def test_each_delivery_has_a_new_handle(either):
    either.send(group="g" * 128, dedup="d" * 128)
    handles = {either.one(VisibilityTimeout=0)["ReceiptHandle"] for _ in range(3)}
    assert len(handles) == 3
    assert all(len(handle) < 1024 for handle in handles)


def test_a_garbage_handle_is_invalid(either):
    with refused("ReceiptHandleIsInvalid"):
        either.delete({"ReceiptHandle": "garbage"})
    with refused("ReceiptHandleIsInvalid"):
        either.hide({"ReceiptHandle": "garbage"}, 5)


def test_deleting_twice_succeeds(either):
    either.send()
    message = either.one()
    either.delete(message)
    either.delete(message)
    either.settles_at()


def test_standard_delete_after_the_timeout_deletes(queue):
    queue.delete(lapsed(queue))
    assert queue.poll() == []
    queue.settles_at()


def test_standard_delete_with_an_older_handle_succeeds(queue):
    queue.send()
    older, newer = queue.one(VisibilityTimeout=0), queue.one()
    queue.delete(older)
    queue.delete(newer)
    queue.settles_at()


def test_fifo_delete_after_the_timeout_is_refused(fifo):
    message = lapsed(fifo)
    with refused("InvalidParameterValue") as caught:
        fifo.delete(message)
    assert "expired" in str(caught.value)
    assert fifo.one()["MessageId"] == message["MessageId"]


def test_standard_visibility_change_after_the_timeout_succeeds(queue):
    message = lapsed(queue)
    queue.hide(message, 0)
    assert queue.one()["MessageId"] == message["MessageId"]


def test_visibility_change_of_a_deleted_message_is_refused(either):
    either.send()
    message = either.one()
    either.delete(message)
    with refused("InvalidParameterValue"):
        either.hide(message, 5)


def test_any_node_serves_any_handle(cluster, either):
    nodes = [either.through(cluster.client(node)) for node in range(3)]
    for first in range(3):
        receiver, extender, deleter = nodes[first:] + nodes[:first]
        deleter.send(str(first))
        message = receiver.one()
        assert message["Body"] == str(first)
        extender.hide(message, 600)
        deleter.delete(message)
    either.settles_at()


def test_a_forged_handle_is_invalid(either):
    either.send()
    handle = either.one()["ReceiptHandle"]
    # The last characters are left alone: in base64 they can hold bits that mean nothing.
    places = range(0, len(handle) - 4, 5)
    altered = [handle[:at] + ("1" if handle[at] == "0" else "0") + handle[at + 1 :] for at in places]
    for forged in [*altered, handle[:-8], handle * 2, "A" * 100_000]:
        with refused("ReceiptHandleIsInvalid"):
            either.delete({"ReceiptHandle": forged})
    either.settles_at(in_flight=1)


def test_a_handle_of_another_queue_is_invalid(create):
    ours, theirs = create(), create()
    ours.send()
    theirs.send()
    ours.one()
    foreign = theirs.one()
    with refused("ReceiptHandleIsInvalid"):
        ours.delete(foreign)
    with refused("ReceiptHandleIsInvalid"):
        ours.hide(foreign, 0)
    ours.settles_at(in_flight=1)
    theirs.settles_at(in_flight=1)


def test_a_visibility_change_after_another_receive_is_refused(either):
    either.send()
    old, new = either.one(VisibilityTimeout=0), either.one(VisibilityTimeout=600)
    for seconds in (0, 60):
        with refused("InvalidParameterValue"):
            either.hide(old, seconds)
    batch = entries({"ReceiptHandle": each["ReceiptHandle"], "VisibilityTimeout": 60} for each in (old, new))
    reply = either.change_message_visibility_batch(Entries=batch)
    assert [(each["Id"], each["Code"]) for each in reply["Failed"]] == [("0", "InvalidParameterValue")]
    assert ids(reply["Successful"]) == ["1"]
    assert either.poll() == []
    either.delete(new)
    either.settles_at()


@pytest.fixture
def backing_off(cluster, queue):
    """Five deliveries of one batch, whose visibility timeout has given way to a long back-off."""
    cluster.cli("queue", "set", queue.name, "--backoff=5m")
    queue.send_all(numbered(5))
    messages = queue.take(5, VisibilityTimeout=2)
    queue.settles_at(delayed=5)
    return sorted(messages, key=lambda message: message["Body"])


def test_a_late_delete_during_a_back_off_deletes(queue, backing_off):
    queue.delete(backing_off[2])
    queue.settles_at(delayed=4)
    queue.delete(backing_off[2])
    reply = queue.delete_message_batch(
        Entries=entries({"ReceiptHandle": each["ReceiptHandle"]} for each in backing_off)
    )
    assert "Failed" not in reply
    queue.settles_at()


def test_a_late_visibility_change_during_a_back_off_takes_effect(queue, backing_off):
    queue.hide(backing_off[1], 600)
    queue.settles_at(in_flight=1, delayed=4)
    queue.delete(backing_off[1])
    queue.settles_at(delayed=4)
