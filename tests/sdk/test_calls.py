"""Each SDK's calls and errors on a healthy cluster."""

import re

from api import unique
from calls import key_of
from exactness import assert_exact, numbered
from harness import free_ports
from scenarios import scenario


@scenario
def test_what_is_pushed_is_consumed_once(sdk):
    for count, keys in [(2500, 0), (120, 30)]:
        queue = sdk.api.queue()
        assert sdk.run("push", queue, count=count, keys=keys)[-1] == {"confirmed": count}
        *received, last = sdk.run("drain", queue, count=count)
        assert last == {"acked": count}
        assert_exact(received, numbered(range(count), keys) if keys else [{"body": str(n)} for n in range(count)])
        assert sdk.api.counts(queue, "pushed", "acked", "leased") == (count, count, 0)


@scenario
def test_a_nack_spends_an_attempt_and_the_last_makes_a_dead_letter(sdk):
    dead = sdk.api.queue()
    queue = sdk.api.queue(max_attempts=2, dead_letter=dead, backoff=0)
    stored = sdk.api.ok("POST", f"queues/{queue}/messages", {"body": "héllo", "key": "k", "headers": {"a": "b"}})
    message = {"id": stored["id"], "body": "héllo", "key": "k", "headers": {"a": "b"}}
    for then, attempt in [("release", 1), ("nack", 1), ("nack", 2)]:
        assert sdk.run("pop", queue, wait=30, then=then) == [message | {"attempt": attempt}, {"settled": True}]
    (letter,) = sdk.api.pop(dead, max=10, wait=30)
    assert letter["id"] == stored["id"]
    assert letter["origin"].items() >= {"queue": queue, "attempts": 2, "error": "no"}.items()
    assert sdk.run("pop", queue, wait=0, then="ack")[0] == {"empty": True}


@scenario
def test_outputs_in_parts_are_taken_over_where_they_stopped(sdk):
    queue, to = sdk.api.queue(), sdk.api.queue()
    sdk.api.push(queue, {"body": "large"})
    for stop_after, parts in [(2, [1, 2]), (99, [3, 4, 5])]:
        lines = sdk.run("parts", queue, to=to, parts=5, stop_after=stop_after)
        assert [line["part"] for line in lines if "part" in line] == parts
        assert sdk.api.bodies(to) == [str(part) for part in parts]
    assert sdk.api.counts(queue, "acked", "ready", "leased") == (1, 0, 0)


@scenario
def test_a_table_is_written_and_read(sdk):
    name = unique()
    seen = {"outcomes": ["done", "conflict", "done"], "value": "1", "indexes": [str(2**63 + 1)], "gone": True}
    assert sdk.run("table", name=name)[-1] == seen
    assert sdk.api.ok("GET", f"tables/{name}")["rows"] == 0


@scenario
def test_a_refusal_has_failed(sdk):
    assert sdk.start("push", unique(), count=1, keys=0).failure() == ("not_found", "failed")

    full = sdk.api.queue(max_messages=1)
    assert sdk.start("push", full, count=50, keys=1).failure() == ("full", "failed")
    stored = sdk.api.drain(full)
    assert stored
    assert_exact(stored, numbered(range(len(stored)), keys=1))

    url = sdk.url.replace(key_of(sdk.url), sdk.cluster.key(see=[full]))
    assert sdk.start("push", full, url=url, count=1, keys=0).failure() == ("forbidden", "failed")


@scenario
def test_the_ack_of_a_lost_lease_has_failed(sdk):
    queue = sdk.api.queue()
    sdk.api.push(queue, {"body": "taken away"})
    holder = sdk.start("pop", queue, wait=30, then="hold")
    sdk.api.ok("POST", f"queues/{queue}/messages/{holder.prints('id')['id']}/release")
    assert len(sdk.api.pop(queue, wait=30)) == 1
    assert holder.go_on().failure() == ("lease_lost", "failed")
    assert sdk.api.counts(queue, "acked", "leased") == (0, 1)


@scenario
def test_a_push_that_reaches_no_node_has_failed(sdk):
    host = sdk.cluster.host
    url = re.sub(r"@[^?]*", f"@{host}:{free_ports(1, host)[0]}", sdk.url)
    assert sdk.start("push", unique(), url=url, count=1, keys=0, timeout=2).failure() == ("unavailable", "failed")


def with_last_changed(text):
    return text[:-1] + ("1" if text.endswith("0") else "0")


@scenario
def test_a_wrong_ca_or_key_is_denied_and_shows_no_secret(sdk):
    queue = sdk.api.queue()
    key, ca = key_of(sdk.url), sdk.url.partition("ca=")[2]
    for right, reason in [(ca, "another cluster"), (key, "key")]:
        pusher = sdk.start("push", queue, url=sdk.url.replace(right, with_last_changed(right)), count=1, keys=0)
        assert pusher.failure() == ("denied", "failed")
        assert reason in pusher.lines[-1]["text"]
        assert key.partition(":")[2][:-1] not in str(pusher)
    assert sdk.api.counts(queue, "pushed") == (0,)
