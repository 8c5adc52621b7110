"""A node's TCP port speaks TLS under the cluster's own key, for HTTP and, where UDP is blocked, the native protocol."""

import base64
import contextlib
import json
import random
import shutil
import socket
import ssl
import subprocess

import pytest

from calls import call, key_of
from harness import EC_KEY, certify, need
from namespaces import NEAR, namespaces
from networks import behind_a_link, cluster_in
from nodes import Cluster

# What curl ends with.
UNTRUSTED, NOT_THE_PINNED_KEY = 60, 90


@pytest.fixture
def without_udp():
    with namespaces(network=True) as network:
        network.drop("meta l4proto udp")
        yield network


@pytest.fixture
def network(without_udp):
    """The nodes' address is not loopback's, so they take each caller for another machine."""
    need(shutil.which("curl"), "curl")
    without_udp.run("ip", "address", "add", NEAR, "dev", "lo")
    return without_udp


def client_hello(protocol):
    tls, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    tls.set_alpn_protocols([protocol])
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="k0123456789abcdef.fabriq").do_handshake()
    return sent.read()


@pytest.fixture(scope="module", autouse=True)
def pestered(tmp_path_factory):
    """A node and callers that make no request. They call first, so that their ten seconds pass during other tests."""
    noise, hello = random.Random(0).randbytes(4096), client_hello("http/1.1")
    openings = [b"", b"\x16", hello[:40], hello, hello + noise, b"\x16\x03\x01" + noise, noise]
    openings += map(client_hello, ["fabriq/1", "fabriq-peer/1"])
    with Cluster(tmp_path_factory.mktemp("pestered"), shards=1) as cluster, contextlib.ExitStack() as stack:
        [node] = cluster.launch(1)
        callers = [stack.enter_context(socket.create_connection((node.host, node.port), 20)) for _ in openings]
        for caller, opening in zip(callers, openings, strict=True):
            caller.sendall(opening)
        assert call(node.port, "GET", "/healthz", host=node.host, timeout=5).status == 200
        yield cluster, callers


def ca_of(url):
    return url.partition("?ca=")[2]


def pinned(url, node):
    """What has curl trust just the key that the URL names. The origin comes last."""
    pin = base64.b64encode(bytes.fromhex(ca_of(url))).decode()
    origin = f"https://k{ca_of(url)[:16]}.fabriq"
    return ["--insecure", "--pinnedpubkey", f"sha256//{pin}", "--connect-to", f"::{node.address}", origin]


def push(network, url, *way):
    """Pushes to `q` with the URL's key. Returns the HTTP status, or what curl ends with if there is none."""
    *options, origin = way
    command = [*network.enter, "curl", "--disable", "-sS", "--write-out", "%{http_code}", "--user", key_of(url)]
    command += [*options, "--data", json.dumps({"body": "over HTTP"}), f"{origin}/v1/queues/q/messages"]
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=30)
    return done.returncode or int(done.stdout[-3:])


def test_beside_plain_http_a_key_is_taken_from_another_machine_only_when_it_is_encrypted(network, tmp_path):
    with cluster_in(network, tmp_path, size=1) as cluster:
        [node], url = cluster.nodes, cluster.url
        cluster.cli.ok("queue", "create", "q")
        assert push(network, url, f"http://{node.address}") == 403
        assert cluster.drain("q") == []
        assert push(network, url, *pinned(url, node)) == 200
        assert push(network, url, "--interface", "127.0.0.1", f"http://{node.address}") == 200
        assert push(network, url.replace("@", "0@"), *pinned(url, node)) == 401
        assert cluster.drain("q") == ["over HTTP"] * 2


def test_beside_an_operators_certificate_each_caller_is_shown_the_key_that_it_asks_for(network, tmp_path):
    certificate = certify(tmp_path / "node.pem", host=NEAR, key=EC_KEY)
    flags = ["--http-cert", certificate, "--http-key", certificate.with_suffix(".key")]
    with cluster_in(network, tmp_path, *flags, size=1) as cluster:
        [node], url = cluster.nodes, cluster.url
        cluster.cli.ok("queue", "create", "q")
        *pin, origin = pinned(url, node)
        assert push(network, url, *pin, origin) == 200
        assert push(network, url, "--cacert", certificate, f"https://{node.address}") == 200
        assert push(network, url, *pin, "https://queues.test") == NOT_THE_PINNED_KEY
        assert push(network, url, "--cacert", certificate, "--connect-to", f"::{node.address}", origin) == UNTRUSTED
        assert push(network, url, "--interface", "127.0.0.1", f"http://{node.address}") < 100
        assert cluster.drain("q") == ["over HTTP"] * 2


def test_a_wrong_ca_is_told_as_another_cluster(network, tmp_path):
    with cluster_in(network, tmp_path, size=1) as cluster:
        cluster.cli.ok("queue", "create", "q")
        # It differs only past the part that names the key.
        wrong = cluster.url[:-16] + "0" * 16
        assert "another cluster" in cluster.client(wrong).fails("push", "q", "b")
        assert push(network, wrong, *pinned(wrong, cluster.nodes[0])) == NOT_THE_PINNED_KEY
        assert cluster.drain("q") == []


def test_while_the_secret_is_rotated_both_urls_work_and_then_only_the_new(network, tmp_path):
    with cluster_in(network, tmp_path, size=1) as cluster:
        [node], old_url = cluster.nodes, cluster.url
        cluster.cli.ok("queue", "create", "q")
        old, new = cluster.secret_file.read_text(), "a new secret of the cluster\n"

        def restart(secrets):
            node.kill()
            (node.directory / "client.url").unlink()
            cluster.secret_file.write_text(secrets)
            return node.start().serving().url()

        new_url = restart(new + old)
        assert ca_of(new_url) != ca_of(old_url)
        for url in (old_url, new_url):
            assert push(network, url, *pinned(url, node)) == 200
            assert cluster.client(url).ok("pop", "q") == "over HTTP\n"

        restart(new)
        assert push(network, old_url, *pinned(old_url, node)) == NOT_THE_PINNED_KEY
        assert push(network, old_url, *pinned(new_url, node)) == 401
        assert push(network, new_url, *pinned(new_url, node)) == 200


def test_a_founder_that_has_lost_its_directory_joins_its_cluster(network, tmp_path):
    with cluster_in(network, tmp_path) as cluster:
        founder, *others = cluster.nodes
        sent, before = cluster.fill("q", 10), founder.identity()
        founder.kill()
        shutil.rmtree(founder.directory)
        assert "joining that instead of founding another" in founder.start("--found").serving().log()
        assert founder.identity()["cluster"] == before["cluster"]
        cluster.healthy(founder, *others)
        assert cluster.drain("q") == sent


def test_a_push_that_takes_longer_than_its_time_out_over_a_slow_link_is_stored_once(without_udp, tmp_path):
    with behind_a_link(without_udp, tmp_path, "2mbit", size=1) as (cluster, far):
        cluster.cli.ok("queue", "create", "q")
        # Nothing that compression could shrink.
        body = base64.b64encode(random.randbytes(750_000)).decode()
        far.ok("push", "q", "--request-timeout", "3s", feed=body)
        assert cluster.drain("q") == [body]


def test_garbage_and_silence_hold_nobody_up_and_are_closed(pestered):
    cluster, callers = pestered
    for caller in callers:
        with contextlib.suppress(ConnectionResetError):
            while caller.recv(4096):
                pass
    assert cluster.fill("q", 10) == cluster.drain("q")
