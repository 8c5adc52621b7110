"""A command that destroys asks first, if there is a terminal to ask at."""

import os
import pty
import select
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from calls import key_of
from harness import stop
from retained import Group, Topic

END_OF_INPUT = "\x04"


class Command(NamedTuple):
    words: list[str]
    question_names: list[str]
    is_done: Callable[[], bool]


@pytest.fixture(
    params=["queue purge", "queue delete", "topic delete", "topic set", "group reset", "group delete", "key revoke"]
)
def command(request, cli, api, name):
    words = request.param.split()
    if words[0] == "queue":
        cli.ok("queue", "create", name)
        cli.ok("push", name, "a", "b")
        cli.ok("push", name, "later", "--delay=1h")
        return Command(
            [*words, name], [name, "3 messages"], lambda: not api("GET", f"/v1/queues/{name}").json().get("bytes")
        )
    if words == ["topic", "set"]:
        topic = Topic(api, name).create(retention="2h")
        return Command([*words, name, "--retention=1h"], [name], lambda: topic.show()["retention"] == "1h")
    if words[0] == "group":
        group = Group(Topic(api, name).create(), name)
        group.topic.push("a")
        group.reset("earliest")
        flags = ["--topic", name, "--to=latest"] if words[1] == "reset" else []
        return Command([*words, name, *flags], [name], lambda: not api("GET", group.path).json().get("lag"))
    if words[0] == "topic":
        cli.ok("topic", "create", name)
        return Command([*words, name], [name], lambda: name not in cli.ok("topic", "list"))
    key = key_of(cli.ok("key", "create", name, "--pop", name)).partition(":")[0]
    return Command([*words, key], [name], lambda: key not in cli.ok("key", "list"))


@contextmanager
def at_terminal(cli, *words):
    """Yields the process, and the user's side of its terminal."""
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "r+b", buffering=0) as device:
        process = cli.start(*words, stdin=device, stdout=device, stderr=device)
        try:
            yield process, terminal
        finally:
            stop(process)


def read_question(terminal):
    shown = ""
    while "[y/N]" not in shown:
        assert select.select([terminal], [], [], 15)[0], f"no question came: {shown!r}"
        shown += terminal.read(4096).decode()
    return shown


@pytest.mark.parametrize("answer", ["y\n", " Yes\n"])
def test_it_says_what_is_at_stake_and_acts_on_a_yes(cli, command, answer):
    with at_terminal(cli, *command.words) as (process, terminal):
        question = read_question(terminal)
        assert all(part in question for part in command.question_names), question
        assert not command.is_done()
        terminal.write(answer.encode())
        assert process.wait(30) == 0
    assert command.is_done()


def test_any_other_answer_changes_nothing(cli, command):
    for answer in ("n\n", "\n", "yesterday\n", END_OF_INPUT):
        with at_terminal(cli, *command.words) as (process, terminal):
            read_question(terminal)
            terminal.write(answer.encode())
            assert process.wait(30) == 1
        assert not command.is_done()


def test_with_yes_it_does_not_ask(cli, command):
    with at_terminal(cli, *command.words, "--yes") as (process, _):
        assert process.wait(30) == 0
    assert command.is_done()


def test_a_script_is_not_asked(cli, command):
    with open(os.devnull) as nothing:
        assert cli.start(*command.words, stdin=nothing).wait(30) == 0
    assert command.is_done()
