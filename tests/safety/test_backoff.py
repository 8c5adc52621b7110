"""A new queue retries a failed message once without a wait, and then backs off."""

from itertools import pairwise

import pytest

from harness import eventually, stop


def test_a_command_that_always_fails_is_run_ever_more_slowly(cli, name, tmp_path):
    times = tmp_path / "times"
    times.touch()
    cli.ok("queue", "create", name)
    cli.ok("push", name, "task")
    worker = cli.start("work", name, "--", "sh", "-c", 'date +%s.%N >>"$0"; false', times)
    try:
        eventually(lambda: len(times.read_text().split()) >= 4, "four attempts")
    finally:
        stop(worker)
    _, second, third, *_ = (later - earlier for earlier, later in pairwise(map(float, times.read_text().split())))
    # Jitter takes up to half off the waits of 1 s and 2 s.
    assert second >= 0.5
    assert third >= 1


def test_a_new_queue_has_the_same_back_off_through_either_door(cli, api, queue):
    cli.ok("queue", "create", f"{queue}-cli")
    for each in (queue, f"{queue}-cli"):
        settings = api.stats(each)["settings"]
        assert (settings["backoff"], settings["retry_at_once"], settings["max_backoff"]) == ("1s", True, "5m")


@pytest.mark.parametrize(
    ("flags", "attempts"),
    [(["--backoff=1m"], 1), (["--backoff=1m", "--retry-at-once"], 2), (["--backoff=0s"], 5)],
    ids=["a back-off", "a back-off and a retry at once", "none"],
)
def test_a_queues_own_settings_decide_how_many_attempts_come_without_a_wait(cli, api, name, flags, attempts):
    cli.ok("queue", "create", name, *flags)
    cli.ok("push", name, "task")
    made = 0
    while made < 5 and (messages := api.pop(name)):
        api.settle(name, "nack", *messages)
        made += 1
    assert made == attempts


def test_a_lease_that_runs_out_backs_off_as_a_failure_does(cli, api, name):
    cli.ok("queue", "create", name, "--lease=100ms", "--backoff=1m", "--retry-at-once")
    cli.ok("push", name, "task")
    assert [api.pop(name, wait="10s")[0]["attempt"] for _ in range(2)] == [1, 2]
    eventually(lambda: api.stats(name)["delayed"] == 1, "the back-off to begin")
