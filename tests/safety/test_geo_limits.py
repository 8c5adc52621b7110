"""A bridge goes on serving beside more connections than it may open files, and refuses a vast body at once."""

import socket
from contextlib import ExitStack

import pytest
from websockets.exceptions import InvalidStatus

from bridges import Bridge, snapshot
from calls import call
from harness import BRIDGE

pytest_plugins = ["geo_fixtures"]

FILES_MAX = 256


@pytest.fixture(scope="module")
def bridge(dev, tmp_path_factory):
    with Bridge(dev.url, tmp_path_factory.mktemp("bridge"), ["prlimit", f"--nofile={FILES_MAX}", BRIDGE]) as bridge:
        yield bridge


def test_idle_connections_make_way_for_requests(bridge, table):
    with ExitStack() as stack:
        for _ in range(2 * FILES_MAX):
            stack.enter_context(socket.create_connection(("127.0.0.1", bridge.port), timeout=5))
        assert call(bridge.port, "GET", "/healthz", timeout=5).status == 200
        assert table.put("van", 1, 1)["id"] == "van"


def test_sockets_take_a_quarter_of_the_files_and_leave_room_for_requests(table):
    with ExitStack() as stack:
        for _ in range(FILES_MAX // 4):
            snapshot(stack.enter_context(table.socket()))
        with pytest.raises(InvalidStatus, match="429"), table.socket():
            pass
        assert table.put("van", 1, 1)["id"] == "van"


def test_a_length_over_the_limit_is_refused_before_any_of_the_body_comes(bridge, table):
    head = f"POST {table.path}/features HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {table.api.key}\r\n"
    with socket.create_connection(("127.0.0.1", bridge.port), timeout=5) as connection:
        connection.sendall(f"{head}Content-Length: {1 << 40}\r\n\r\n".encode())
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 413"
