"""Messages that wait behind their key are shown by a peek, and count towards the oldest age."""

import time
from collections import Counter

from harness import eventually


def test_a_peek_shows_every_dead_letter_of_a_key(cli, api, queue):
    dead = f"{queue}-dead"
    api.ok("PUT", f"/v1/queues/{dead}")
    api.ok("PATCH", f"/v1/queues/{queue}", {"max_attempts": 1, "dead_letter": dead})
    for turn, error in enumerate(["timeout", "timeout", "timeout", "bad address", "bad address"]):
        api.push(queue, *({"body": f"{turn}-{key}", "key": str(key)} for key in range(100)))
        while messages := api.pop(queue, max=100):
            api.settle(queue, "nack", *messages, error=error)
    eventually(lambda: api.stats(dead)["ready"] == 500, "500 dead letters")

    over_http = api.ok("GET", f"/v1/queues/{dead}/messages?count=1000")["messages"]
    for shown in (cli.lines("queue", "peek", dead, "--count=1000", "--json"), over_http):
        assert Counter(message["origin"]["error"] for message in shown) == {"timeout": 300, "bad address": 200}
        assert len({message["body"] for message in shown}) == 500
    assert len(cli.lines("queue", "peek", dead, "--count=250", "--json")) == 250


def test_a_peek_shows_what_waits_behind_a_leased_message_in_order(cli, api, queue):
    cli.ok("push", queue, "--key=k", "a", "b", "c")
    api.pop(queue, lease="1h")
    assert cli.ok("queue", "peek", queue).split() == ["b", "c"]


def test_a_peek_shows_a_tenants_whole_backlog(cli, queue):
    for turn in range(10):
        cli.ok("push", queue, "--tenant=big", *(f"{turn}-{number}" for number in range(20)))
    assert len(set(cli.ok("queue", "peek", queue, "--count=1000").split())) == 200


def test_a_peek_that_shows_fewer_than_it_could_says_why(cli, queue):
    cli.ok("push", queue, "--key=k", feed=(b"x" * 500_000 + b"\n") * 8)
    done = cli.run("queue", "peek", queue, "--count=8")
    assert f"shown: {len(done.stdout.split())} of 8" in done.stderr.decode()


def oldest_age_metric(api, queue):
    series = f'fabriq_queue_oldest_age_seconds{{queue="{queue}"}} '
    [line] = [line for line in api("GET", "/metrics").text.splitlines() if line.startswith(series)]
    return float(line.removeprefix(series))


def test_the_oldest_age_is_that_of_a_message_behind_a_leased_one(cli, api, queue):
    started = time.monotonic()
    cli.ok("push", queue, "--key=k", "stuck", "behind")
    [stuck] = api.pop(queue, lease="6h")
    eventually(lambda: api.stats(queue)["oldest_age_ms"] >= 1000, "the age to rise")

    api.push(queue, {"body": "new"})
    [stats] = cli.lines("queue", "stats", queue, "--json")
    for age in (stats["oldest_age_ms"] / 1000, oldest_age_metric(api, queue)):
        assert 1 <= age <= time.monotonic() - started + 1

    api.settle(queue, "ack", stuck)
    assert api.stats(queue)["oldest_age_ms"] >= 1000
    assert sorted(cli.ok("pop", queue, "--all").split()) == ["behind", "new"]
    assert api.stats(queue)["oldest_age_ms"] == 0


def test_a_purge_leaves_no_age_behind(cli, api, queue):
    cli.ok("push", queue, "--key=k", "a", "b", "c")
    cli.ok("queue", "purge", queue)
    assert api.stats(queue)["oldest_age_ms"] == 0
