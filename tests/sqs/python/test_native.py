"""SQS queues are ordinary queues: one side here is boto3, and the other the command line."""

import base64
import json
from urllib.request import Request, urlopen

import pytest

from queues import Queue, attributes_md5, binary, bodies, md5, text, unique

pytestmark = pytest.mark.once


def pop(cluster, queue):
    return json.loads(cluster.cli("pop", queue.name, "--json", "--wait", "5s"))


def test_an_sqs_message_is_popped_with_its_attributes_as_headers(cluster, queue):
    queue.send("é", MessageAttributes={"region": text("eu")})
    message = pop(cluster, queue)
    assert (message["body"], message["headers"]["region"], message["key"]) == ("é", "eu", None)
    queue.settles_at()


def test_a_pushed_message_is_received_with_its_headers_as_attributes(cluster, queue):
    cluster.cli("push", queue.name, "é", "--header", "region=eu")
    message = queue.one()
    assert (message["Body"], message["MD5OfBody"]) == ("é", md5("é"))
    assert message["MessageAttributes"] == {"region": text("eu")}
    assert message["MD5OfMessageAttributes"] == attributes_md5({"region": text("eu")})
    queue.delete(message)
    stats = json.loads(cluster.cli("queue", "stats", queue.name, "--json"))
    assert (stats["ready"], stats["leased"], stats["acked"]) == (0, 0, 1)


def test_a_fifo_group_is_a_key(cluster, fifo):
    fifo.send("first", group="order-17")
    assert pop(cluster, fifo)["key"] == "order-17"
    fifo.send("second", group="order-17")
    cluster.cli("push", fifo.name, "third", "--key", "order-17")
    messages = fifo.poll(wait=5)
    assert bodies(messages) == ["second", "third"]
    assert {message["Attributes"]["MessageGroupId"] for message in messages} == {"order-17"}


@pytest.mark.parametrize("body", [b"\xff\xfe", b"UTF-8 with a \0"])
def test_a_body_that_is_not_sqs_text_comes_as_base64_and_always_says_so(cluster, queue, body):
    cluster.cli("push", queue.name, "--file", "-", stdin=body)
    encoded, marker = base64.b64encode(body).decode(), {"fabriq.encoding": text("base64")}
    for names in (["All"], ["other"], []):
        message = queue.one(VisibilityTimeout=0, MessageAttributeNames=names)
        assert (message["Body"], message["MD5OfBody"]) == (encoded, md5(encoded))
        assert (message["MessageAttributes"], message["MD5OfMessageAttributes"]) == (marker, attributes_md5(marker))


def test_queues_and_their_settings_are_shared(cluster, sqs):
    name = unique()
    cluster.cli("queue", "create", name, "--lease", "45s")
    queue = Queue(sqs, sqs.get_queue_url(QueueName=name)["QueueUrl"])
    assert queue.attributes()["VisibilityTimeout"] == "45"
    queue.set(VisibilityTimeout=50, DelaySeconds=5)
    settings = json.loads(cluster.cli("queue", "stats", name, "--json"))["settings"]
    assert (settings["lease"], settings["delay"]) == ("50s", "5s")
    queue.delete_queue()
    assert name not in cluster.cli("queue", "list").decode().split()


def test_a_queue_made_over_sqs_has_no_back_off(cluster, queue):
    assert json.loads(cluster.cli("queue", "stats", queue.name, "--json"))["settings"]["backoff"] == "0s"


def copy_by_command_line(cluster, source, target):
    cluster.cli("push", target.name, "--jsonl", stdin=cluster.cli("pop", source.name, "--json", "--wait", "5s"))


def copy_over_http(cluster, source, target):
    def post(queue, route, body):
        headers = {"Authorization": f"Bearer {cluster.access_key}:{cluster.secret_key}"}
        request = Request(f"{cluster.endpoints[0]}/v1/queues/{queue.name}/{route}", body, headers)
        with urlopen(request, timeout=30) as response:
            return response.read()

    post(target, "messages", post(source, "pop", b'{"wait": "5s"}'))


@pytest.mark.parametrize("copy", [copy_by_command_line, copy_over_http])
def test_a_binary_attribute_keeps_its_bytes_through_a_native_copy(cluster, create, copy):
    source, target = create(), create()
    attributes = {"digest": binary(b"\xff\x00\x80\x01"), "region": text("eu")}
    source.send(MessageAttributes=attributes)
    copy(cluster, source, target)
    assert target.one()["MessageAttributes"] == attributes
