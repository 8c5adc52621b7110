"""Both wire protocols as bytes: signatures, paths, and input that no SDK would send."""

import hashlib
import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from cluster import ACCOUNT, REGION
from harness import eventually
from queues import MIB, lasting, md5, redrive_policy, text, unique
from wire import NAMESPACE

pytestmark = pytest.mark.once

BODY_BYTES_MAX = 8 * MIB
STALL_SECONDS_MAX = 10
MISMATCH = (403, "SignatureDoesNotMatch")
OUT_OF_DATE = [MISMATCH, (400, "RequestExpired"), (403, "RequestExpired")]
MARKUP = '</Body><Injected a="b">&amp; &#x41; ]]> <![CDATA[ <!-- <?x \'\r\n'


@pytest.fixture(params=["json", "form"])
def sending(request, wire, queue):
    """Builds an unsigned SendMessage, in each protocol in turn."""
    return lambda: getattr(wire, request.param)("SendMessage", {"QueueUrl": queue.url, "MessageBody": "signed"})


def test_a_missing_signature_is_refused(wire, queue, sending):
    assert wire.send(sending()).error() == (403, "MissingAuthenticationToken")
    assert queue.poll() == []


def test_an_unknown_key_is_refused(wire, queue, sending):
    assert wire.call(sending(), key="FQUNKNOWN").error() == (403, "InvalidClientTokenId")
    assert queue.poll() == []


def test_a_wrong_signature_is_refused(wire, queue, sending):
    assert wire.call(sending(), secret="wrong").error() == MISMATCH
    assert wire.call(sending(), scope=("sns", REGION)).error() == MISMATCH
    altered = wire.sign(sending())
    altered.data = altered.data.replace(b"signed", b"forged")
    assert wire.send(altered).error() == MISMATCH
    assert queue.poll() == []


def test_a_signature_covers_the_action(wire, queue):
    request = wire.sign(wire.json("ListQueueTags", {"QueueUrl": queue.url}))
    request.headers.replace_header("X-Amz-Target", "AmazonSQS.DeleteQueue")
    assert wire.send(request).error() == MISMATCH
    assert queue.arn()


def test_a_declared_content_hash_is_not_trusted(wire, queue, sending):
    request = sending()
    request.headers["X-Amz-Content-SHA256"] = hashlib.sha256(request.data).hexdigest()
    assert wire.call(request).status == 200
    request.data = request.data.replace(b"signed", b"forged")
    assert wire.send(request).error()[0] in (400, 403)
    queue.settles_at(visible=1)


def test_a_malformed_authorization_is_refused(wire, queue, sending):
    whole = wire.sign(sending()).headers["Authorization"]
    for value in ["Basic YTpi", "AWS4-HMAC-SHA256", whole[:40], whole.split(", Signature")[0], whole[:-64] + "zz"]:
        request = wire.sign(sending())
        request.headers.replace_header("Authorization", value)
        assert wire.send(request).error()[0] in (400, 403), value
    assert queue.poll() == []


def test_dates_may_be_fifteen_minutes_off(wire, queue, sending):
    for minutes in (16, -16, 24 * 60):
        assert wire.call(sending(), minutes_ago=minutes).error() in OUT_OF_DATE
    for minutes in (14, -14):
        assert wire.call(sending(), minutes_ago=minutes).status == 200
    queue.settles_at(visible=2)


def test_any_region_and_a_session_token_are_accepted(wire, queue, sending):
    assert wire.call(sending(), scope=("sqs", "eu-north-1"), token="token").status == 200
    assert queue.one()["Body"] == "signed"


def test_a_presigned_get(wire, queue):
    def presigned(**signing):
        request = wire.form("SendMessage", {"MessageBody": "a b+c/é~"}, f"/{ACCOUNT}/{queue.name}", "GET")
        return wire.sign(request, **signing)

    assert wire.send(presigned(expires=60)).find("SendMessageResult", "MD5OfMessageBody") == md5("a b+c/é~")
    assert wire.send(presigned(expires=3600, minutes_ago=30)).status == 200
    assert wire.send(presigned(expires=60, minutes_ago=30)).error() in OUT_OF_DATE
    altered = presigned(expires=60)
    altered.url += "&DelaySeconds=5"
    assert wire.send(altered).error() == MISMATCH
    queue.settles_at(visible=2)


def test_a_presigned_url_cannot_be_turned_to_another_action(wire, queue):
    request = wire.sign(wire.form("SendMessage", {"MessageBody": "a"}, f"/{ACCOUNT}/{queue.name}", "GET"), expires=60)
    request.headers["X-Amz-Target"] = "AmazonSQS.DeleteQueue"
    assert wire.send(request).error() == (400, "IncompleteSignature")
    queue.settles_at()


def test_a_json_reply_has_the_usual_headers(wire, queue):
    empty = dict.fromkeys(["AttributeNames", "MessageAttributeNames", "MessageSystemAttributeNames"], ())
    reply = wire.call(wire.json("ReceiveMessage", {"QueueUrl": queue.url, **empty}, f"/{ACCOUNT}/{queue.name}"))
    assert (reply.status, reply.json()) == (200, {})
    assert int(reply.headers["Content-Length"]) == len(reply.body)
    assert reply.headers["x-amzn-RequestId"]
    assert reply.headers["Date"]


def test_empty_list_values_are_tolerated(queue):
    queue.send(MessageAttributes={"a": text("b") | {"StringListValues": [], "BinaryListValues": []}})
    assert queue.one()["MessageAttributes"] == {"a": text("b")}


def test_a_query_finds_its_queue_in_the_parameter_or_else_the_path(wire, create):
    queue, other = create(), create()
    path = f"/{ACCOUNT}/{queue.name}"
    reply = wire.call(wire.form("SendMessage", "MessageBody=by+path%2B", path))
    assert reply.xml().tag == f"{{{NAMESPACE}}}SendMessageResponse"
    assert reply.find("ResponseMetadata", "RequestId")
    wire.call(wire.form("SendMessage", {"MessageBody": "by parameter", "QueueUrl": other.url}, path))
    assert (
        wire.call(wire.form("ReceiveMessage", "WaitTimeSeconds=5", path, "GET")).find(
            "ReceiveMessageResult", "Message", "Body"
        )
        == "by path+"
    )
    assert other.one()["Body"] == "by parameter"


def test_actions_that_do_not_belong_are_refused(wire, queue):
    path = f"/{ACCOUNT}/{queue.name}"
    for request in [
        wire.form("CreateQueue", "QueueName=a", path),
        wire.form("ListQueues", "", path),
        wire.form("Dance", ""),
    ]:
        assert wire.call(request).error() == (400, "InvalidAction")
    assert wire.call(wire.json("Dance", {})).error()[0] in (400, 404)
    reply = wire.call(wire.form(None, "", path))
    assert reply.status == 404
    assert b"UnknownOperationException" in reply.body


@pytest.mark.parametrize("protocol", ["json", "form"])
@pytest.mark.parametrize("action", ["PurgeQueue", "DeleteQueue", "StartMessageMoveTask"])
def test_an_action_that_destroys_or_moves_refuses_a_parameter_that_it_does_not_use(
    wire, create, queue, protocol, action
):
    source = create(RedrivePolicy=redrive_policy(queue, 1))
    queue.send()
    is_move = action == "StartMessageMoveTask"
    fields = {"SourceArn": queue.arn(), "DestinationArn": source.arn()} if is_move else {"QueueUrl": queue.url}
    for stranger in ({"DryRun": True}, {"MaxNumberOfMessages": 10}):
        assert wire.call(getattr(wire, protocol)(action, fields | stranger)).error() == (400, "InvalidParameterValue")
    assert queue.counts() == (1, 0, 0)
    assert wire.call(getattr(wire, protocol)(action, fields)).status == 200


def test_a_presigned_purge_has_no_unknown_parameter(wire, queue):
    queue.send()
    request = wire.form("PurgeQueue", "", f"/{ACCOUNT}/{queue.name}", "GET")
    assert wire.call(request, expires=60, token="token").status == 200
    queue.settles_at()


def test_malformed_json_is_refused(wire, queue):
    start = b'{"QueueUrl": "%s", "MessageBody": ' % queue.url.encode()
    ends = [
        b'"unfinished',
        b'"x"} trailing',
        b'"\xff"}',
        b'"\\ud800"}',
        b'["x"]}',
        b'"x", "DelaySeconds": 1e99}',
        b'"x", "MessageAttributes": 7}',
        b'"x", "MessageAttributes": {"a": {"DataType": "Binary", "BinaryValue": "!?"}}}',
        b"[" * 100_000,
    ]
    for body in [b"", b"null", b"[]", b"\0\xff", *(start + end for end in ends)]:
        with lasting():
            assert wire.call(wire.json("SendMessage", body)).error()[0] == 400, body[:200]
    assert queue.poll() == []


def test_malformed_form_data_is_refused(wire, queue):
    attribute = "MessageBody=x&MessageAttribute.1.Name=a&MessageAttribute.1.Value."
    for action, fields in [
        ("SendMessage", "&&=&"),
        ("SendMessage", "MessageBody=%ff%fe"),
        ("SendMessage", "MessageBody=x&DelaySeconds=soon"),
        ("SendMessage", "MessageBody=x&DelaySeconds=" + "9" * 30),
        ("SendMessage", attribute + "StringValue=untyped"),
        ("SendMessage", attribute + "DataType=Binary&MessageAttribute.1.Value.BinaryValue=!?"),
        ("SendMessageBatch", "SendMessageBatchRequestEntry.4000000000.MessageBody=x"),
        ("SendMessageBatch", "SendMessageBatchRequestEntry" + ".1" * 100_000 + "=x"),
    ]:
        with lasting():
            assert wire.call(wire.form(action, fields, f"/{ACCOUNT}/{queue.name}")).error()[0] == 400, fields[:200]
    assert queue.poll() == []


def test_markup_in_xml_replies_stays_text(wire, queue):
    queue.send(MARKUP, MessageAttributes={"a": text(MARKUP)})
    reply = wire.call(
        wire.form("ReceiveMessage", {"QueueUrl": queue.url, "WaitTimeSeconds": 5, "MessageAttributeName.1": "All"})
    )
    message = ("ReceiveMessageResult", "Message")
    assert reply.find(*message, "Body") == reply.find(*message, "MessageAttribute", "Value", "StringValue") == MARKUP

    # Errors quote their input, which can also hold characters that XML has no way to write.
    for quoted in (MARKUP, "\0\x1b\uffff"):
        for action, fields in [("GetQueueAttributes", "AttributeName.1"), ("DeleteMessage", "ReceiptHandle")]:
            reply = wire.call(wire.form(action, {"QueueUrl": queue.url, fields: quoted}))
            assert reply.error()[0] in (400, 404)
            assert reply.xml().find(".//{*}Injected") is None


def test_the_largest_message_fits_however_it_is_escaped(wire, queue):
    body = b'{"QueueUrl": "%s", "MessageBody": "%s"}' % (queue.url.encode(), b"\\u0041" * MIB)
    assert wire.call(wire.json("SendMessage", body)).json()["MD5OfMessageBody"] == md5("A" * MIB)


@contextmanager
def upload(wire, framing, **signing):
    """Yields a socket on which the head of a signed request has been sent, and none of its body."""
    headers = {**wire.sign(wire.json("ListQueues", {}), **signing).headers, "Host": f"127.0.0.1:{wire.cluster.port}"}
    lines = ["POST / HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), framing, "", ""]
    with socket.create_connection(("127.0.0.1", wire.cluster.port), timeout=STALL_SECONDS_MAX + 5) as connection:
        connection.sendall("\r\n".join(lines).encode())
        yield connection


def assert_closed_or_refused(connection):
    with suppress(ConnectionError):
        assert connection.recv(10, socket.MSG_WAITALL) in (b"", b"HTTP/1.1 4")


def test_a_body_just_over_the_limit_is_refused(wire):
    with lasting(), suppress(ConnectionError):
        assert wire.call(wire.json("ListQueues", b"{}".ljust(BODY_BYTES_MAX + 1))).error()[0] in (400, 413)


def test_a_length_over_the_limit_is_refused_before_any_of_the_body_comes(wire):
    with lasting(), upload(wire, f"Content-Length: {1 << 40}") as connection:
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 413"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_endless_body_is_cut_off(wire, queue, chunked):
    piece = b" " * 0x10000
    framing, frame = (
        ("Transfer-Encoding: chunked", b"10000\r\n%s\r\n") if chunked else (f"Content-Length: {1 << 40}", b"%s")
    )
    with lasting(), upload(wire, framing) as connection, suppress(ConnectionError):
        sent = 0
        while not select.select([connection], [], [], 0)[0]:
            connection.sendall(frame % piece)
            sent += len(piece)
            # The kernel's buffers take some more than the server reads.
            assert sent < 8 * BODY_BYTES_MAX
        assert_closed_or_refused(connection)
    assert queue.poll() == []


def test_stalled_bodies_are_dropped_and_hold_up_nobody(wire, queue):
    with lasting(at_most=STALL_SECONDS_MAX + 5), ExitStack() as stack:
        stalled = [stack.enter_context(upload(wire, f"Content-Length: {MIB}")) for _ in range(20)]
        for connection in stalled[::2]:
            connection.sendall(b"{")
        with lasting():
            queue.send("meanwhile")
            assert queue.one()["Body"] == "meanwhile"
        for connection in stalled:
            assert_closed_or_refused(connection)


def test_one_keys_stalled_bodies_of_the_largest_size_do_not_hold_up_another_key(cluster, wire, queue):
    url = urlsplit(cluster.cli("key", "create", unique(), "--push", queue.name).decode())
    signing = {"key": url.username, "secret": url.password}
    eventually(lambda: wire.call(wire.json("ListQueues", {}), **signing).status == 200, "the node to know the key")
    with ExitStack() as stack:
        stalled = [stack.enter_context(upload(wire, f"Content-Length: {BODY_BYTES_MAX}", **signing)) for _ in range(20)]
        left, filler = dict.fromkeys(stalled, BODY_BYTES_MAX - 1), b" " * MIB
        while ready := select.select([], [each for each in left if left[each]], [], 0.5)[1]:
            for connection in ready:
                left[connection] -= connection.send(filler[: left[connection]])
        queue.send("x" * MIB)
        assert select.select(stalled, [], [], 0)[0] == [], "the send got in only once stalled ones were dropped"
