"""A topic drops no message unseen."""

import pytest

from harness import eventually, stop


@pytest.fixture
def topic(cli, name):
    cli.ok("topic", "create", f"{name}-topic")
    return f"{name}-topic"


def unmatched(api, topic):
    series = f'fabriq_topic_unmatched_total{{topic="{topic}"}} '
    lines = api("GET", "/metrics").text.splitlines()
    return [float(line.removeprefix(series)) for line in lines if line.startswith(series)]


def assert_refuses_pushes(cli, api, topic):
    refusal = cli.fails("push", topic, "a", "b")
    assert "no subscription" in refusal
    assert "nothing was pushed" in refusal
    for body in ({"body": "a"}, {"messages": [{"body": "a"}, {"body": "b"}]}):
        assert "no subscription" in api.fails(409, "POST", f"/v1/topics/{topic}/messages", body)


def test_a_push_is_refused_whenever_the_topic_has_no_subscription(cli, api, queue, topic):
    assert_refuses_pushes(cli, api, topic)
    cli.ok("topic", "subscribe", topic, queue)
    cli.ok("push", topic, "kept")
    cli.ok("topic", "unsubscribe", topic, queue)
    assert_refuses_pushes(cli, api, topic)
    assert cli.ok("pop", queue, "--all", "--wait=1s") == "kept\n"


def test_a_refused_push_does_not_use_up_its_deduplication_id(cli, queue, topic):
    cli.fails("push", topic, "paid", "--dedup-id=1")
    cli.ok("topic", "subscribe", topic, queue)
    cli.ok("push", topic, "paid", "--dedup-id=1")
    assert cli.ok("pop", queue, "--wait=10s") == "paid\n"


def test_a_task_is_not_finished_while_its_result_has_nowhere_to_go(cli, api, queue, topic, tmp_path, capfd):
    results, runs = f"{queue}-results", tmp_path / "runs"
    runs.touch()
    cli.ok("queue", "create", results)
    cli.ok("push", queue, "task")
    worker = cli.start("work", queue, "--results", topic, "--", "tee", "--append", runs)
    try:
        eventually(lambda: runs.read_text().count("task") > 1 or api.stats(queue)["acked"], "the task to run again")
        assert api.stats(queue)["acked"] == 0
        assert "no subscription" in capfd.readouterr().err
        cli.ok("topic", "subscribe", topic, results)
        assert cli.ok("pop", results, "--wait=30s") == "task\n"
    finally:
        stop(worker)


def test_messages_that_every_filter_turns_away_are_counted(cli, api, queue, topic):
    cli.ok("queue", "create", f"{queue}-us")
    cli.ok("topic", "subscribe", topic, queue, "--filter", "region=eu")
    cli.ok("topic", "subscribe", topic, f"{queue}-us", "--filter", "region=us")
    assert unmatched(api, topic) == [0]
    cli.ok("push", topic, "a", "b", "--header", "region=eu")
    cli.ok("push", topic, "c", "d", "e", "--header", "region=EU")
    mixed = [{"body": "f", "headers": {"region": "us"}}, {"body": "g"}]
    api.ok("POST", f"/v1/topics/{topic}/messages", {"messages": mixed})
    assert unmatched(api, topic) == [4]

    cli.ok("queue", "create", f"{queue}-all")
    cli.ok("topic", "subscribe", topic, f"{queue}-all")
    cli.ok("push", topic, "h")
    assert unmatched(api, topic) == [4]
