"""Logging in with an access key, its rights, and TLS."""

import ssl
import subprocess

import pytest

from api import SharedCluster
from clients import ADMINS, Client, record, values
from harness import FABRIQ, ROOT, eventually
from namespaces import NEAR, namespaces
from nodes import Node, key_of
from servers import Server, login
from wire import LEAVE_GROUP, OFFSET_FETCH, Closed, Connection, Error, Member, batch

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


@pytest.mark.parametrize("flags", [[], ["--behind-tls-proxy"]])
def test_a_key_in_the_clear_is_taken_only_from_loopback_or_a_proxy(tmp_path, flags):
    with namespaces(network=True) as network:
        network.run("ip", "address", "add", f"{NEAR}/32", "dev", "lo")
        node = Node(tmp_path / "node", "0.0.0.0", 7400, tmp_path / "secret", [f"--advertise={NEAR}:7400", *flags])
        node.program = [*network.enter, FABRIQ]
        try:
            user, password = key_of(node.start("--found", "--supervised", "--shards=1").serving().url()).split(":")
            settings = "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN"
            settings += f"sasl.username={user}", f"sasl.password={password}"
            kcat = [*network.enter, "kcat", "-L", "-m", "30", *(f"-X{each}" for each in settings), "-b"]
            subprocess.run([*kcat, "127.0.0.1:7400"], check=True, capture_output=True)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen([*kcat, f"{NEAR}:7400"], **pipes) as outsider:
                said = outsider.stdout.readline()
                outsider.kill()
            assert ("Metadata for all topics" if flags else "use SASL_SSL") in said
        finally:
            node.kill()


def test_a_group_needs_rights_on_all_that_its_members_read(server, cluster, name):
    mine, theirs, address = server.topic(), server.topic(), server.coordinator(name)
    with Connection(address, cluster.key(pop=[mine])) as limited, server.connect(address) as root:
        intruder, owner = Member(limited, name, mine, "intruder"), Member(root, name, theirs, "owner")
        assert intruder.join(kind="connect") == Error.GROUP_AUTHORIZATION_FAILED
        assert (owner.join(), owner.sync((owner.id, b"all"))[0]) == (Error.NONE, Error.NONE)
        assert (intruder.join(), intruder.commit()) == (Error.GROUP_AUTHORIZATION_FAILED,) * 2
        assert limited(LEAVE_GROUP, name, owner.id)[1] == Error.GROUP_AUTHORIZATION_FAILED
        assert owner.commit() == Error.NONE
        _, topics, _ = limited(OFFSET_FETCH, name, None)
        assert not topics


def test_an_empty_group_needs_rights_on_the_topics_of_its_offsets(server, cluster, name):
    mine, theirs = server.topic(), server.topic()
    cluster.cli.ok("group", "reset", name, "--topic", theirs, "--to=earliest")
    with Connection(server.coordinator(name), cluster.key(pop=[mine])) as limited:
        assert Member(limited, name, mine, "intruder").join() == Error.GROUP_AUTHORIZATION_FAILED
