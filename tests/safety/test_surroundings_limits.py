"""A node lives within the system's limits on open files and UDP buffers."""

import contextlib
import resource
import socket
from pathlib import Path

import pytest

from harness import FABRIQ, eventually, need
from nodes import Cluster, key_of

FILES_MAX, CONNECTIONS = 1024, 1100


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, shards=1) as cluster:
        yield cluster


@pytest.fixture
def confined(cluster):
    """A node that may open fewer files than this process then makes connections."""
    limits = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    need(hard >= 2 * CONNECTIONS, f"leave to open {2 * CONNECTIONS} files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cluster.plan().program = ["prlimit", f"--nofile={FILES_MAX}", FABRIQ]
    yield cluster.launch()[0]
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def crowd(node, request=""):
    with contextlib.ExitStack() as connections:
        for _ in range(CONNECTIONS):
            connection = connections.enter_context(socket.create_connection((node.host, node.port), timeout=30))
            connection.sendall(request.encode())
        yield


def assert_stores_and_answers(cluster, node):
    # So much needs new files.
    sent = cluster.fill("large", 40, width=1_000_000)
    assert [node.call("GET", path).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert cluster.drain("large") == sent
    assert node.is_running()


@pytest.mark.parametrize("sent", ["", "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"], ids=["silent", "kept alive"])
def test_more_idle_connections_than_files_leave_room_for_storage_and_requests(cluster, confined, sent):
    with crowd(confined, sent):
        assert_stores_and_answers(cluster, confined)
        assert confined.call("GET", "/v1/queues/large", key_of(cluster.url)).status == 200


def test_more_waiting_polls_than_files_leave_room_for_storage_and_health_checks(cluster, confined):
    cluster.cli.ok("queue", "create", "empty")
    key, body = key_of(cluster.url), '{"wait": "60s"}'
    head = f"POST /v1/queues/empty/pop HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
    with crowd(confined, f"{head}Content-Length: {len(body)}\r\n\r\n{body}"):
        assert_stores_and_answers(cluster, confined)
    eventually(lambda: confined.call("GET", "/v1/queues/empty", key).status == 200, "room once the polls have gone")


def test_a_node_warns_when_and_only_when_the_system_caps_its_udp_buffers(cluster):
    files = [Path("/proc/sys/net/core", name) for name in ("rmem_max", "wmem_max")]
    need(all(file.exists() for file in files), "a view of net.core.rmem_max")
    cap = min(int(file.read_text()) for file in files)
    need(cap < 1 << 29, "a cap on UDP buffers")
    node = cluster.plan().start("--found", "--udp-buffer", 2 * cap).serving()
    [warning] = [line for line in node.log().splitlines() if "rmem_max" in line]
    assert "WARN" in warning
    assert str(2 * cap) in warning
    node.kill()
    assert "rmem_max" not in node.start("--udp-buffer", cap).serving().log()
