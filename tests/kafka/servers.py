"""The two servers that the tests run against: fabriq's nodes, or the Kafka of bench/peers."""

import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from api import unique
from differences import DIFFERENCES
from harness import ROOT, eventually
from nodes import key_of
from wire import CREATE_TOPICS, FIND_COORDINATOR, LIST_OFFSETS, METADATA, OFFSET_FETCH, Connection, Error

IS_KAFKA = os.environ.get("KAFKA_SUITE_SERVER") == "kafka"
IS_LONG = bool(os.environ.get("FABRIQ_LONG"))
long = pytest.mark.skipif(not IS_LONG, reason="it is part of `run long`")


def expected(difference):
    return DIFFERENCES[difference].kafka if IS_KAFKA else DIFFERENCES[difference].fabriq


def login(key):
    user, _, password = (key or "").partition(":")
    return {"mechanism": key and "PLAIN", "user": user, "password": password}


class Server:
    """Prepares and inspects things on a bare socket, so that no client is its own witness."""

    def __init__(self, addresses, key=None, wrap=lambda plain: plain):
        self.addresses, self.key, self.wrap = addresses, key, wrap

    @classmethod
    def of(cls, cluster, **options):
        return cls([node.address for node in cluster.nodes], key_of(cluster.url), **options)

    def members(self):
        """What a driver needs to connect."""
        return {"servers": ",".join(self.addresses), "ca": None, **login(self.key)}

    def connect(self, address=None):
        return Connection(address or self.addresses[0], self.key, self.wrap)

    def ask(self, api, *values, address=None):
        with self.connect(address) as connection:
            return connection(api, *values)

    def create(self, name, partitions=1, copies=-1, placement=(), configs=()):
        _, [(_, error, _)] = self.ask(CREATE_TOPICS, [(name, partitions, copies, placement, configs)], 10_000, 0)
        return error

    def topic(self, partitions=1):
        assert self.create(name := unique(), partitions) == Error.NONE
        return self.spread(name, partitions)

    def leaders(self, topic, address=None):
        """The address of each partition's leader, as one node knows it."""
        _, brokers, _, _, [(*_, partitions)] = self.ask(METADATA, [topic], 0, address=address)
        addresses = {id: f"{host}:{port}" for id, host, port, _ in brokers}
        return [addresses.get(leader) for _, _, leader, *_ in sorted(partitions, key=lambda each: each[1])]

    def spread(self, topic, partitions):
        """Waits until each node knows that the topic has so many partitions, and their leaders serve them."""

        def is_served(partition, leader):
            _, [(_, [(_, error, *_)])] = self.ask(LIST_OFFSETS, -1, 0, [(topic, [(partition, -1)])], address=leader)
            return error == Error.NONE

        def has_spread():
            known = [self.leaders(topic, address) for address in self.addresses]
            is_known = all(len(leaders) == partitions and all(leaders) for leaders in known)
            return is_known and all(is_served(*each) for each in enumerate(known[0]))

        eventually(has_spread, f"{topic} to have {partitions} partitions", every=0.02)
        return topic

    def coordinator(self, group):
        def found():
            _, error, _, _, host, port = self.ask(FIND_COORDINATOR, group, 0)
            return error == Error.NONE and f"{host}:{port}"

        return eventually(found, "a coordinator")

    def committed(self, group):
        """How many records of its one topic the group has committed."""
        _, topics, _ = self.ask(OFFSET_FETCH, group, None, address=self.coordinator(group))
        return sum(max(offset, 0) for _, partitions in topics for _, offset, *_ in partitions)


@contextmanager
def real_kafka(directory):
    command = [ROOT / "bench/peers/run", "kafka-classic-default", directory]
    # Its brokers end with its input.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peers:
        assert peers.stdout.readline(), "Kafka has not started"
        settings = "".join(path.read_text() for path in sorted(directory.glob("kafka-*/server.properties")))
        yield Server(re.findall(r"advertised.listeners=PLAINTEXT://(\S+)", settings.replace("\\", "")))
