"""A node takes no key that has crossed a network in the clear, at its HTTP door or at its SQS door."""

import json
import shutil
import subprocess

import pytest

from calls import Answer, key_of
from harness import FABRIQ, certify, need
from namespaces import namespaces
from nodes import Node

# Each test has a network to itself, in which this address stands for one that other machines reach.
OUTSIDE, PORT = "192.0.2.1", 7400


class Visitor:
    """A client in the node's network. `curl` are options for each of its requests."""

    def __init__(self, network, node, scheme, curl):
        self.network, self.node, self.scheme, self.curl = network, node, scheme, curl
        self.key = key_of(node.url())

    def run(self, *command):
        command = [*self.network.enter, *command]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout

    def cli(self, *words):
        return self.run(FABRIQ, "--url", self.node.url(), *words)

    def ask(self, host, path, *options):
        url = f"{self.scheme}://{host}:{PORT}{path}"
        text = self.run("curl", "--disable", "-sS", "--write-out", "%{http_code}", *self.curl, *options, url)
        return Answer(int(text[-3:]), text[:-3])

    def pushes(self, host, *options):
        """The answers to a push with a key in each way that the node takes one."""
        native = ["/v1/queues/orders/messages", "--data", '{"body": "b"}', *options]
        sqs = ["/", "--aws-sigv4", "aws:amz:us-east-1:sqs", "--user", self.key, *options]
        as_json = ["-H", "X-Amz-Target: AmazonSQS.SendMessage", "-H", "Content-Type: application/x-amz-json-1.0"]
        return [
            self.ask(host, *native, "-H", f"Authorization: Bearer {self.key}"),
            self.ask(host, *native, "--user", self.key),
            self.ask(host, *sqs, *as_json, "--data", '{"QueueUrl": "orders", "MessageBody": "b"}'),
            self.ask(host, *sqs, "--data", "Action=SendMessage&QueueUrl=orders&MessageBody=b"),
        ]

    def stored(self):
        return json.loads(self.cli("queue", "stats", "orders", "--json"))["ready"]


@pytest.fixture
def visit(tmp_path):
    """Starts a node that listens at this host and has a queue."""
    need(shutil.which("curl"), "curl")
    nodes = []

    def visit(host, *flags, scheme="http", curl=()):
        node = Node(tmp_path / "node", host, PORT, tmp_path / "secret", ["--advertise", f"{OUTSIDE}:{PORT}", *flags])
        node.program = [*network.enter, FABRIQ]
        nodes.append(node.start("--found", "--shards=1"))
        visitor = Visitor(network, node.serving(), scheme, curl)
        visitor.cli("queue", "create", "orders")
        return visitor

    with namespaces(network=True) as network:
        network.run("ip", "address", "add", f"{OUTSIDE}/32", "dev", "lo")
        yield visit
        for node in nodes:
            node.kill()


def statuses(answers):
    return [answer.status for answer in answers]


@pytest.mark.parametrize("listen", [OUTSIDE, "0.0.0.0", "[::]"])
def test_a_key_from_beyond_loopback_is_refused_with_advice(visit, listen):
    visitor = visit(listen)
    for claim in ([], ["-H", "X-Forwarded-Proto: https", "-H", "X-Forwarded-For: 127.0.0.1", "-H", "Host: localhost"]):
        for answer in visitor.pushes(OUTSIDE, *claim):
            assert answer.status == 403, answer
            assert "--behind-tls-proxy" in answer.text
    assert visitor.stored() == 0
    assert "--behind-tls-proxy" in visitor.node.log()


@pytest.mark.parametrize("listen", ["0.0.0.0", "[::]"])
def test_the_same_port_takes_a_key_from_loopback(visit, listen):
    visitor = visit(listen)
    assert statuses(visitor.pushes("127.0.0.1")) == [200] * 4
    assert visitor.stored() == 4


def test_others_get_health_checks_and_metrics_without_names_and_no_page_that_asks_for_a_key(visit):
    visitor = visit("0.0.0.0")
    answers = [visitor.ask(OUTSIDE, path) for path in ("/healthz", "/readyz", "/metrics", "/console/")]
    assert statuses(answers) == [200, 200, 200, 403]
    assert "orders" not in answers[2].text
    assert visitor.ask(OUTSIDE, "/metrics", "--user", visitor.key).status == 403


def test_a_key_is_taken_where_the_operator_says_that_a_proxy_encrypts(visit):
    visitor = visit("0.0.0.0", "--behind-tls-proxy")
    assert statuses([*visitor.pushes(OUTSIDE), visitor.ask(OUTSIDE, "/console/")]) == [200] * 5
    assert visitor.stored() == 4
    assert "not encrypted" not in visitor.node.log()


def test_a_key_is_taken_over_https(visit, tmp_path):
    certificate = certify(tmp_path / "node.pem", host=OUTSIDE)
    flags = ["--http-cert", certificate, "--http-key", certificate.with_suffix(".key")]
    visitor = visit("0.0.0.0", *flags, scheme="https", curl=["--cacert", certificate])
    assert statuses([*visitor.pushes(OUTSIDE), visitor.ask(OUTSIDE, "/console/")]) == [200] * 5
    assert visitor.stored() == 4
