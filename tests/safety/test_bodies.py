"""A request's body that is too large, or does not come, costs nobody else anything."""

import select
import socket
from contextlib import ExitStack, suppress

import pytest

from calls import Api, key_of

BODY_BYTES_MAX = 8 << 20


def announce(dev, key, path, length):
    """A socket on which the head of a request has been sent, and none of its body."""
    connection = socket.create_connection(("127.0.0.1", dev.port), timeout=5)
    head = f"POST {path} HTTP/1.1\r\nHost: fabriq\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


@pytest.mark.parametrize("length", [BODY_BYTES_MAX + 1, 1 << 40])
@pytest.mark.parametrize("route", ["messages", "purge"])
def test_a_length_over_the_limit_is_refused_before_any_of_the_body_comes(dev, api, queue, route, length):
    api.push(queue, {"body": "b"})
    with announce(dev, api.key, f"/v1/queues/{queue}/{route}", length) as connection:
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 413"
    assert api.stats(queue)["ready"] == 1


def test_a_body_of_the_largest_size_is_taken(api, queue):
    api.ok("POST", f"/v1/queues/{queue}/messages", b'{"body": "b"}'.ljust(BODY_BYTES_MAX))
    assert api.stats(queue)["ready"] == 1


def send_while_taken(connections, size):
    """Sends up to `size` bytes on each connection, until the node takes no more."""
    left, filler = dict.fromkeys(connections, size), b" " * (1 << 20)
    while (unsent := [each for each in left if left[each]]) and (ready := select.select([], unsent, [], 0.5)[1]):
        for connection in ready:
            with suppress(BlockingIOError):
                left[connection] -= connection.send(filler[: left[connection]])


@pytest.mark.parametrize("sent", [0, BODY_BYTES_MAX - 1], ids=["at the start", "at the last byte"])
def test_one_keys_stalled_bodies_do_not_hold_up_another_key(dev, cli, queue, sent):
    stalling, other = (key_of(cli.ok("key", "create", queue, "--push", queue)) for _ in range(2))
    path = f"/v1/queues/{queue}/messages"
    with ExitStack() as stack:
        stalled = [stack.enter_context(announce(dev, stalling, path, BODY_BYTES_MAX)) for _ in range(20)]
        send_while_taken(stalled, sent)
        for key, size in [(other, 1 << 20), (other, 10), (stalling, 10)]:
            Api(dev.port, key).push(queue, {"body": "x" * size})
            assert not select.select(stalled, [], [], 0)[0], f"{size} bytes got in only once others were dropped"
