"""A bridge takes no key that has crossed a network in the clear, in a request or over a WebSocket."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest

from calls import Answer, key_of
from harness import BRIDGE, FABRIQ, certify, eventually, need, stop
from namespaces import namespaces

# In the tests' own network namespace, this address stands for one that other machines reach.
OUTSIDE, PORT = "192.0.2.1", 7500
HANDSHAKE = [
    *("-H", "Connection: Upgrade", "-H", "Upgrade: websocket"),
    *("-H", "Sec-WebSocket-Version: 13", "-H", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="),
]


class Site:
    """A node in a network of its own, with the table `vans`."""

    def __init__(self, stack, directory):
        self.inside = stack.enter_context(namespaces(network=True))
        self.inside.run("ip", "address", "add", f"{OUTSIDE}/32", "dev", "lo")
        flags = ["--listen=127.0.0.1:7400", "--data-dir", directory / "data", "--secret-file", directory / "secret"]
        node = subprocess.Popen([*self.inside.enter, FABRIQ, "serve", "--found", "--shards=1", *flags])
        stack.callback(stop, node)
        self.url_file, self.log = directory / "data/client.url", directory / "bridge.log"
        eventually(self.url_file.exists, "the node to serve", within=60)
        self.key = key_of(self.url_file.read_text())
        self.inside.run(BRIDGE, "--url-file", self.url_file, "watch", "add", "vans", "--queue=q", "--circle=1,1,1")

    def serve(self, stack, listen, *flags, curl=()):
        command = [
            *self.inside.enter,
            BRIDGE,
            "--url-file",
            self.url_file,
            "serve",
            f"--listen={listen}:{PORT}",
            *flags,
        ]
        with self.log.open("wb") as log:
            bridge = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True))
        stack.callback(stop, bridge)
        self.scheme, self.curl = bridge.stdout.readline().partition(":")[0], curl
        assert self.scheme, self.log.read_text()

    def command(self, host, path, *options):
        url = f"{self.scheme}://{host}:{PORT}{path}"
        return [*self.inside.enter, "curl", "--disable", "-sS", "--http1.1", "-m30", *self.curl, *options, url]

    def ask(self, host, path, *options):
        text = subprocess.check_output(self.command(host, path, "--write-out", "%{http_code}", *options), text=True)
        return Answer(int(text[-3:]), text[:-3])

    def handshake(self, host, *options):
        """The status with which the feed answers."""
        command = self.command(host, "/v1/tables/vans/feed", "--dump-header", "-", *HANDSHAKE, *options)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
            line = curl.stdout.readline()
            curl.kill()
        return int(line.split()[1])

    def statuses(self, host, *options):
        """Of a bearer token, Basic authentication, a scrape with a key, and the feed."""
        return [
            self.ask(host, "/v1/tables", "-H", f"Authorization: Bearer {self.key}", *options).status,
            self.ask(host, "/v1/tables/vans", "--user", self.key, *options).status,
            self.ask(host, "/metrics", "--user", self.key, *options).status,
            self.handshake(host, *options),
        ]


TAKEN, REFUSED = [200, 200, 200, 101], [403] * 4


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need(shutil.which("curl"), "curl")
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("site"))


@pytest.fixture
def serve(site):
    with ExitStack() as stack:
        yield lambda *args, **options: site.serve(stack, *args, **options)


@pytest.mark.parametrize("listen", [OUTSIDE, "0.0.0.0", "[::]"])
def test_a_key_or_a_socket_from_beyond_loopback_is_refused_with_advice(site, serve, listen):
    serve(listen)
    assert site.statuses(OUTSIDE) == REFUSED
    assert site.statuses(OUTSIDE, "-H", "X-Forwarded-Proto: https", "-H", "X-Forwarded-For: 127.0.0.1") == REFUSED
    assert "--behind-tls-proxy" in site.ask(OUTSIDE, "/v1/tables", "--user", site.key).text
    assert "--behind-tls-proxy" in site.log.read_text()


def test_others_get_health_checks_and_metrics_without_names_and_no_map_that_asks_for_a_key(site, serve):
    serve("0.0.0.0")
    eventually(lambda: site.ask(OUTSIDE, "/readyz").status == 200, "the bridge to be ready")
    answers = [site.ask(OUTSIDE, path) for path in ("/healthz", "/metrics", "/")]
    assert [answer.status for answer in answers] == [200, 200, 403]
    assert "vans" not in answers[1].text


@pytest.mark.parametrize("listen", ["0.0.0.0", "[::]"])
def test_the_same_port_takes_them_from_loopback(site, serve, listen):
    serve(listen)
    assert site.statuses("127.0.0.1") == TAKEN


def test_they_are_taken_where_the_operator_says_that_a_proxy_encrypts(site, serve):
    serve("0.0.0.0", "--behind-tls-proxy")
    assert site.statuses(OUTSIDE) == TAKEN
    assert site.ask(OUTSIDE, "/").status == 200


def test_they_are_taken_over_https(site, serve, tmp_path):
    certificate = certify(tmp_path / "bridge.pem", host=OUTSIDE)
    flags = ["--http-cert", certificate, "--http-key", certificate.with_suffix(".key")]
    serve("0.0.0.0", *flags, curl=["--cacert", certificate])
    assert site.statuses(OUTSIDE) == TAKEN
    assert site.ask(OUTSIDE, "/").status == 200
