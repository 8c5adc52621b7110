"""`fabriq pop` finishes a message only once its reader has it."""

import os
import select
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from calls import Program
from harness import eventually, need, stop

BODIES = [f"{number:04}" for number in range(5000)]


@pytest.fixture
def backlog(cli, queue):
    cli.ok("push", queue, feed="\n".join(BODIES))
    return queue


def pipe():
    reader, writer = os.pipe()
    return open(reader, "rb", buffering=0), open(writer, "wb")


def socket_pair():
    """What Node.js and some shells give a child in place of a pipe."""
    return tuple(open(end.detach(), "r+b", buffering=0) for end in socket.socketpair())


@contextmanager
def popping(cli, *args, channel=pipe):
    """Yields the process and the other end of its output, once there is something to read."""
    reader, writer = channel()
    with reader:
        with writer:
            process = cli.start("pop", *args, stdout=writer)
        try:
            assert select.select([reader], [], [], 30)[0], "nothing was printed"
            yield process, reader
        finally:
            stop(process)


def assert_only_these_are_finished(cli, api, queue, finished, bodies=BODIES):
    """The others are ready, and have spent no attempt."""
    stats = api.stats(queue)
    assert (stats["acked"], stats["ready"]) == (len(finished), len(bodies) - len(finished))
    rest = cli.lines("pop", queue, "--all", "--json")
    assert sorted(finished + [message["body"] for message in rest]) == bodies
    assert {message["attempt"] for message in rest} == {1}


@pytest.mark.parametrize("amount", ["--all", "--follow", "--count=3000"])
def test_head_finishes_only_the_lines_that_it_prints(cli, api, backlog, amount):
    with popping(cli, backlog, amount) as (process, reader):
        head = subprocess.run(["head", "-1"], stdin=reader, capture_output=True, timeout=30, check=True)
        reader.close()
        assert process.wait(30) == 0
    assert_only_these_are_finished(cli, api, backlog, head.stdout.decode().split())


@pytest.mark.parametrize("channel", [pipe, socket_pair])
@pytest.mark.parametrize("count", [0, 1500])
def test_what_a_reader_leaves_unread_goes_back(cli, api, backlog, channel, count):
    with popping(cli, backlog, "--all", channel=channel) as (process, reader):
        read = [reader.readline().decode().strip() for _ in range(count)]
        assert select.select([reader], [], [], 30)[0]
        reader.close()
        assert process.wait(30) == 0
    assert_only_these_are_finished(cli, api, backlog, read)


@pytest.mark.parametrize("size", [10, 20_000, 500_000])
def test_a_message_that_is_read_in_part_goes_back(cli, api, queue, size):
    body = "x" * size
    cli.ok("push", queue, feed=body)
    with popping(cli, queue) as (process, reader):
        left = size - 1
        while left:
            left -= len(reader.read(left))
        reader.close()
        assert process.wait(30) == 0
    assert_only_these_are_finished(cli, api, queue, [], [body])


def test_a_signal_gives_back_what_a_stalled_reader_has_not_taken(cli, api, backlog):
    with popping(cli, backlog, "--all") as (process, reader):
        read = [reader.readline().decode().strip()]
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert_only_these_are_finished(cli, api, backlog, read)


def test_what_a_slow_reader_has_taken_is_finished_at_once(cli, api, backlog):
    with popping(cli, backlog, "--all") as (_, reader):
        for count in range(1, 4):
            reader.readline()
            eventually(lambda count=count: api.stats(backlog)["acked"] == count, f"{count} acks")


def test_readers_that_each_take_one_line_keep_a_keys_order_and_make_no_dead_letter(cli, api, queue):
    cli.ok("queue", "create", f"{queue}-dead")
    cli.ok("queue", "set", queue, "--max-attempts", 1, "--dead-letter", f"{queue}-dead")
    cli.ok("push", queue, "--key", "k", *BODIES[:4])
    for body in BODIES[:4]:
        with popping(cli, queue, "--all") as (process, reader):
            assert reader.readline().decode() == body + "\n"
            reader.close()
            assert process.wait(30) == 0
    assert (api.stats(queue)["acked"], api.stats(f"{queue}-dead")["ready"]) == (4, 0)


def test_a_file_gets_every_message(cli, api, backlog, tmp_path):
    with open(tmp_path / "out", "wb") as out:
        assert cli.start("pop", backlog, "--all", stdout=out).wait(60) == 0
    assert sorted((tmp_path / "out").read_text().split()) == BODIES
    assert api.stats(backlog)["acked"] == len(BODIES)


def test_a_full_disk_finishes_nothing(cli, api, backlog):
    with open("/dev/full", "wb") as out:
        assert cli.start("pop", backlog, "--all", stdout=out).wait(60) == 1
    assert_only_these_are_finished(cli, api, backlog, [])


def test_a_file_that_cannot_be_synced_finishes_nothing(dev, cli, api, backlog, tmp_path):
    need(shutil.which("strace"), "strace")
    failing = ["-f", "-o", os.devnull, "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO"]
    with open(tmp_path / "out", "wb") as out:
        assert Program("strace", dev.url).start(*failing, cli.path, "pop", backlog, "--all", stdout=out).wait(60) == 1
    assert_only_these_are_finished(cli, api, backlog, [])
