"""The actions on messages of a standard queue."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import ACCOUNT
from queues import attributes_md5, binary, bodies, entries, ids, lasting, md5, numbered, parked_poll, refused, text

TRACE = {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1")}
VECTORS = {
    "adb59cd4678ea5a855436b949cd07ab6": {"MyAttribute": "foobar"},
    "a311262e065454b75da111d535b8dacd": {"Hello": "There"},
    "4c360f3fdafd970e05fae2f149d997f5": {"Help.Me": "Me", "General": "Kenobi", "Hello": "There"},
}


def test_send_message_receive_message_and_delete_message(queue):
    body = " a+b=c&d %20 <x>\t\r\n\"'\\ é \ud7ff\ue000\ufffd \U0001f980\U0010ffff "
    sent = queue.send(body)
    assert sent["MD5OfMessageBody"] == md5(body)
    assert "SequenceNumber" not in sent
    message = queue.one()
    assert (message["MessageId"], message["Body"], message["MD5OfBody"]) == (sent["MessageId"], body, md5(body))
    queue.settles_at(in_flight=1)
    assert queue.poll() == []
    queue.delete(message)
    queue.settles_at()


def test_receive_message_defaults_to_one_message_and_no_attributes(queue):
    for _ in range(3):
        queue.send(MessageAttributes={"a": text("b")})
    [message] = queue.receive_message(WaitTimeSeconds=5)["Messages"]
    assert set(message) == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}


def test_bodies_outside_the_character_set_are_refused(queue):
    for body in ["\0", "a\x08", "\x1f", "\ufffe", "\uffff"]:
        with refused("InvalidMessageContents"):
            queue.send(body)
    with refused("MissingParameter", "InvalidParameterValue"):
        queue.send("")
    queue.settles_at()


def test_send_message_batch_and_delete_message_batch(queue):
    batch = [{"MessageBody": body, "MessageAttributes": {"n": text(body)}} for body in numbered(10)]
    sent = queue.send_message_batch(Entries=entries(batch))["Successful"]
    received = {message["MessageId"]: message for message in queue.take(10)}
    assert ids(sent) == list("0123456789")
    for result in sent:
        entry = batch[int(result["Id"])]
        assert received[result["MessageId"]]["Body"] == entry["MessageBody"]
        assert result["MD5OfMessageBody"] == md5(entry["MessageBody"])
        assert result["MD5OfMessageAttributes"] == attributes_md5(entry["MessageAttributes"])

    handles = entries({"ReceiptHandle": message["ReceiptHandle"]} for message in received.values())
    assert ids(queue.delete_message_batch(Entries=handles)["Successful"]) == ids(handles)
    queue.settles_at()


def test_change_message_visibility_counts_from_now_and_for_one_delivery(queue):
    queue.send()
    message = queue.one(VisibilityTimeout=600)
    with lasting(at_least=0.9):
        queue.hide(message, 1)
        assert queue.one()["Attributes"]["ApproximateReceiveCount"] == "2"
    assert queue.poll(wait=2) == []


def test_change_message_visibility_extends_up_to_twelve_hours(queue):
    queue.send()
    message = queue.one(VisibilityTimeout=1)
    queue.hide(message, 43_000)
    assert queue.poll(wait=2) == []
    with refused("InvalidParameterValue"):
        queue.hide(message, 43_200)


def test_change_message_visibility_batch(queue):
    queue.send_all(["a", "b", "c"])
    changes = [
        {"Id": each["Body"], "ReceiptHandle": each["ReceiptHandle"], "VisibilityTimeout": 600 * (each["Body"] == "b")}
        for each in queue.take(3)
    ]
    assert ids(queue.change_message_visibility_batch(Entries=changes)["Successful"]) == ["a", "b", "c"]
    assert sorted(bodies(queue.take(2))) == ["a", "c"]
    assert queue.poll() == []


def test_a_message_delay_overrides_the_queue_delay(create):
    queue = create(DelaySeconds=900)
    queue.send("later")
    queue.send("now", DelaySeconds=0)
    assert queue.one()["Body"] == "now"
    queue.settles_at(in_flight=1, delayed=1)


def test_a_long_poll_waits_as_long_as_the_queue_says(create):
    queue = create(ReceiveMessageWaitTimeSeconds=1)
    with lasting(at_least=0.9):
        assert "Messages" not in queue.receive_message()


def test_a_long_poll_is_woken_by_a_send_to_another_node(cluster, either):
    with parked_poll(either.through(cluster.client(1))) as poll:
        either.through(cluster.client(2)).send("wake")
        assert bodies(poll.result(5)) == ["wake"]


def test_attributes_come_back_with_their_types(queue):
    attributes = {
        "plain": text("é <&> \r\n"),
        "Plain": text("another"),
        "dotted.name-1_é": text("{}", "String.java.util.Map"),
        "number": text("-12.5", "Number.java.lang.Double"),
        "bytes": binary(bytes(range(256))),
        "picture": binary(b"plain text", "Binary.png"),
        "n" * 256: text("longest"),
    }
    assert queue.send(MessageAttributes=attributes)["MD5OfMessageAttributes"] == attributes_md5(attributes)
    message = queue.one()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == attributes_md5(attributes)


def test_attribute_digests_match_those_recorded_from_aws(queue):
    for digest, values in VECTORS.items():
        attributes = {name: text(value) for name, value in values.items()}
        assert attributes_md5(attributes) == digest
        assert queue.send(MessageAttributes=attributes)["MD5OfMessageAttributes"] == digest
        assert queue.one()["MD5OfMessageAttributes"] == digest


def test_numbers_are_trimmed_after_the_digest_of_the_send(queue):
    padded, trimmed = {"n": text("001.500", "Number")}, {"n": text("1.5", "Number")}
    assert queue.send(MessageAttributes=padded)["MD5OfMessageAttributes"] == attributes_md5(padded)
    message = queue.one()
    assert (message["MessageAttributes"], message["MD5OfMessageAttributes"]) == (trimmed, attributes_md5(trimmed))


def test_bad_attributes_are_refused(queue):
    names = ["", ".a", "a.", "a..b", "a b", "AWS.a", "aMaZoN.a", "n" * 257]
    numbers = ["one", "1" * 39, "1e127", "1e-129"]
    values = [text(""), text("\0"), text("v", ""), text("v", "Text"), text("v", "String." + "x" * 250), binary(b"")]
    for attributes in [
        *({name: text("v")} for name in names),
        *({"n": value} for value in values + [text(number, "Number") for number in numbers]),
        {name: text("v") for name in numbered(11)},
    ]:
        with refused("InvalidParameterValue"):
            queue.send(MessageAttributes=attributes)
    queue.settles_at()


def test_attribute_filters(queue):
    names = ["a.x", "a.y", "b"]
    queue.send(MessageAttributes={name: text("v") for name in names})
    for filters, expected in [
        *(([everything], names) for everything in ("All", ".*", "*")),
        (["a.*"], ["a.x", "a.y"]),
        (["b", "a.x"], ["a.x", "b"]),
        (["B", "a", "AWS.illegal..name"], []),
        ([], []),
    ]:
        message = queue.one(MessageAttributeNames=filters, VisibilityTimeout=0)
        assert sorted(message.get("MessageAttributes", {})) == expected, filters


def test_system_attributes(queue):
    sent = queue.send(MessageSystemAttributes=TRACE)
    assert sent["MD5OfMessageSystemAttributes"] == attributes_md5(TRACE)
    assert "MD5OfMessageAttributes" not in sent
    message = queue.one(VisibilityTimeout=0)
    first = message["Attributes"]
    assert "MessageAttributes" not in message
    assert first == {
        "SenderId": ACCOUNT,
        "ApproximateReceiveCount": "1",
        "AWSTraceHeader": TRACE["AWSTraceHeader"]["StringValue"],
        **{name: first[name] for name in ("SentTimestamp", "ApproximateFirstReceiveTimestamp")},
    }
    assert queue.one(VisibilityTimeout=0)["Attributes"] == first | {"ApproximateReceiveCount": "2"}
    assert queue.one(AttributeNames=["SenderId"])["Attributes"] == {"SenderId": ACCOUNT}
    with refused("InvalidParameterValue"):
        queue.send(MessageSystemAttributes={"SenderId": text("someone")})


@pytest.mark.once
def test_system_attributes_by_their_newer_parameter(queue):
    queue.send()
    message = queue.one(AttributeNames=[], MessageSystemAttributeNames=["ApproximateReceiveCount"])
    assert message["Attributes"] == {"ApproximateReceiveCount": "1"}


@pytest.mark.once
def test_a_quiet_tenant_passes_the_backlog_of_a_noisy_one(cluster, queue):
    backlog = 100_000 if os.environ.get("FABRIQ_LONG") == "1" else 3_000
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: queue.send_all(["noisy"] * 100, group="A"), range(backlog // 100)))
    queue.take(50, VisibilityTimeout=600)
    queue.send("quiet", group="B")
    consumer = queue.through(cluster.client(1))
    assert any("quiet" in bodies(consumer.poll(wait=2)) for _ in range(5))
    assert bodies(consumer.take(10)) == ["noisy"] * 10
