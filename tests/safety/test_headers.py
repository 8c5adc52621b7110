"""A header keeps its bytes through every form in which a message is shown and pushed."""

import base64
import json

import pytest

BYTES = {"base64": base64.b64encode(b"\xff\x00\x80\x01").decode()}
HEADERS = {"digest": BYTES, "region": "zürich", "lookalike": json.dumps(BYTES)}


@pytest.fixture
def copy(api, queue):
    api.ok("PUT", f"/v1/queues/{queue}-copy")
    return f"{queue}-copy"


def test_bytes_are_shown_as_base64_and_text_as_it_is(cli, api, queue):
    api.push(queue, *[{"body": "b", "headers": HEADERS}] * 2)
    shown = [
        *api.ok("GET", f"/v1/queues/{queue}/messages?count=1")["messages"],
        *cli.lines("queue", "peek", queue, "--count=1", "--json"),
        *api.pop(queue),
        *cli.lines("pop", queue, "--json"),
    ]
    assert [message["headers"] for message in shown] == [HEADERS] * 4


def test_what_pop_prints_is_pushed_again_unchanged(cli, api, queue, copy):
    cli.ok("push", queue, "--jsonl", feed=json.dumps({"body": "b", "headers": HEADERS}))
    cli.ok("push", copy, "--jsonl", feed=cli.ok("pop", queue, "--json"))
    assert [message["headers"] for message in api.pop(copy)] == [HEADERS]


def test_what_an_http_pop_gives_is_pushed_again_unchanged(api, queue, copy):
    api.push(queue, {"body": "b", "headers": HEADERS})
    api.push(copy, *api.pop(queue))
    assert [message["headers"] for message in api.pop(copy)] == [HEADERS]


def test_a_repeated_name_keeps_every_value(cli, api, queue, copy):
    cli.ok("push", queue, "b", "--header", "via=a", "--header", "via=b")
    cli.ok("push", copy, "--jsonl", feed=cli.ok("pop", queue, "--json"))
    [message] = api.pop(copy)
    assert message["headers"] == {"via": {"base64": ["YQ==", "Yg=="]}}


def test_a_filter_matches_bytes_exactly(api, queue):
    topic, other = f"/v1/topics/{queue}-topic", {"base64": base64.b64encode(b"\xfe\x00\x81\x01").decode()}
    api.ok("PUT", topic)
    api.ok("PUT", f"{topic}/subscriptions/{queue}", {"filter": {"digest": BYTES}})
    for body, digest in [("other", other), ("same", BYTES)]:
        api.ok("POST", f"{topic}/messages", {"body": body, "headers": {"digest": digest}})
    assert [message["body"] for message in api.pop(queue, max=10, wait="10s")] == ["same"]
    listed = {each["name"]: each["subscriptions"] for each in api.ok("GET", "/v1/topics")["topics"]}
    assert listed[f"{queue}-topic"] == [{"queue": queue, "filter": {"digest": BYTES}}]


def test_bad_base64_is_refused(cli, api, queue):
    message = {"body": "b", "headers": {"digest": {"base64": "?"}}}
    assert "digest" in api.fails(400, "POST", f"/v1/queues/{queue}/messages", message)
    assert "digest" in cli.fails("push", queue, "--jsonl", feed=json.dumps(message))
    assert api.stats(queue)["pushed"] == 0
