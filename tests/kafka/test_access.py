"""Logging in with an access key, its rights, and TLS."""

import ssl
import subprocess

import pytest

from api import SharedCluster
from clients import ADMINS, Client, record, values
from harness import ROOT, eventually
from nodes import key_of
from servers import Server, login
from wire import Closed, Connection, Error, batch

SCRAMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
OUTSIDE = "kafka-0.example.com"


@pytest.mark.parametrize("mechanism", SCRAMS)
def test_scram_lets_a_key_in(client, server, cluster, mechanism):
    client = client.having(topic=server.topic(), mechanism=mechanism)
    client("produce", records=[record("a")])
    assert client("offset_at", partition=0, time=-1) == 1


def test_a_wrong_secret_or_key_stops_a_producer_at_once(client, server, cluster):
    client = client.having(topic=server.topic(), records=[record("a")])
    for wrong in ({"password": "wrong"}, {"password": "wrong", "mechanism": SCRAMS[1]}, {"user": "NOBODY"}):
        assert client.refusal("produce", **wrong).error == Error.SASL_AUTHENTICATION_FAILED


def test_a_key_does_only_what_its_rights_allow(client, server, cluster, name):
    topic, other = server.topic(), server.topic()
    pusher, popper = (client.having(topic=topic, **login(cluster.key(**{scope: [topic]}))) for scope in ("push", "pop"))
    assert pusher("list_topics") == [topic]
    assert pusher.refusal("describe_topic", topic=other).error == Error.TOPIC_AUTHORIZATION_FAILED
    assert popper.refusal("produce", records=[record("no")]).error == Error.TOPIC_AUTHORIZATION_FAILED
    pusher("produce", records=[record("yes")])
    # kafkajs reads only in a group.
    forbidden = Error.GROUP_AUTHORIZATION_FAILED if client.name == "kafkajs" else Error.TOPIC_AUTHORIZATION_FAILED
    assert pusher.refusal("read", partition=0, offset=0, count=1).error == forbidden
    assert pusher.refusal("member", group=name).error == Error.GROUP_AUTHORIZATION_FAILED
    assert values(popper.start("member", group=name).records(1)) == ["yes"]


@pytest.mark.parametrize("client", ADMINS, indirect=True)
def test_changing_a_topic_needs_admin(client, server, cluster, name):
    topic = server.topic()
    client = client.having(topic=topic, **login(cluster.key(push=[topic, name], pop=[topic, name])))
    orders = {
        "create_topic": {"topic": name, "partitions": 1},
        "alter_configs": {"configs": {"retention.ms": "1000"}},
        "add_partitions": {"partitions": 2},
        "delete_records": {"partition": 0, "offset": 0},
        "delete_topic": {},
    }
    errors = {action: client.refusal(action, **members).error for action, members in orders.items()}
    assert errors == dict.fromkeys(orders, Error.TOPIC_AUTHORIZATION_FAILED)


def test_a_deleted_key_loses_its_connections(server, cluster):
    topic = server.topic()
    key = cluster.key(push=[topic])
    with Connection(server.addresses[1], key) as connection:

        def is_cut_off():
            try:
                connection.produce(topic, batch(b"a"))
            except Closed:
                return True

        assert not is_cut_off()
        cluster.api().ok("DELETE", f"keys/{key.partition(':')[0]}")
        eventually(is_cut_off, "the connection to end")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A node with a certificate, and another address for those outside."""
    with SharedCluster(directory := tmp_path_factory.mktemp("tls"), shards=1) as cluster:
        subprocess.run([ROOT / "deploy/certify", directory, "node", cluster.host, OUTSIDE], check=True)
        node = cluster.plan(f"--http-cert={directory}/node.crt", f"--http-key={directory}/node.key")
        node.flags.append(f"--kafka-advertise={node.address}={OUTSIDE}:9094")
        cluster.launch()
        yield cluster


def dialling(secure, host):
    """The node, for one who asks for this name in the TLS handshake."""
    context = ssl.create_default_context(cafile=secure.directory / "ca.crt")
    return Server.of(secure, wrap=lambda plain: context.wrap_socket(plain, server_hostname=host))


def test_tls_carries_records_and_groups(client, cluster, secure, name):
    server = dialling(secure, secure.host)
    members = server.members() | {"ca": str(secure.directory / "ca.crt"), "topic": server.topic()}
    client = Client(client.driver, members)
    client("produce", records=[record("a")])
    assert values(client.start("member", group=name, mechanism=SCRAMS[0]).records(1)) == ["a"]


def test_only_who_dials_an_outside_name_is_told_the_outside_addresses(secure, name):
    for host, address in ((secure.host, secure.nodes[0].address), (OUTSIDE, f"{OUTSIDE}:9094")):
        server = dialling(secure, host)
        with server.connect() as connection:
            assert list(connection.brokers().values()) == [address]
        assert server.coordinator(name) == address


def test_a_node_with_a_certificate_takes_no_key_in_the_clear(secure):
    with pytest.raises(Closed):
        Connection(secure.nodes[0].address, key_of(secure.url))
