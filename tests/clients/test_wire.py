"""Requests of newer, older and broken clients."""

import random
import select
import socket
import time
from contextlib import suppress

import pytest
from geospatial.ttypes import Feature, Point
from thrift.Thrift import TApplicationException
from thrift.transport.TTransport import TTransportException

from features import HERE, WORLD
from harness import eventually, peak_memory_mib
from programs import PATIENCE, Bridge
from wire import (
    BOOL,
    BYTE,
    DOUBLE,
    I16,
    I32,
    I64,
    LIST,
    MAP,
    REPLY,
    SET,
    STOP,
    STRING,
    STRUCT,
    assert_closed,
    container,
    create,
    field,
    head,
    i32,
    nested_lists,
    nested_structs,
    packed,
    point,
    send,
    string,
)

# Less than the 10 s that a begun request has, so that a bridge that waits for more bytes fails.
AT_ONCE = 9
HUGE = 2**31 - 1
CREATE = head(b"createFeature")


def test_a_client_without_a_version_in_its_header_is_served(bridge):
    assert bridge.client(strictWrite=False).createFeature(HERE, "bus").payload == "bus"


def test_requests_may_come_together_or_in_pieces(bridge):
    connection = bridge.connect()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    client, request = bridge.client(connection), packed(bridge, create())
    connection.sendall(request * 3)
    for byte in request:
        connection.sendall(bytes([byte]))
    assert len({client.recv_createFeature().id for _ in range(4)}) == 4


def test_an_answer_has_the_sequence_number_of_its_call(bridge):
    connection = bridge.connect()
    connection.sendall(packed(bridge, CREATE[:-4] + i32(-77) + create()[len(CREATE) :]))
    assert bridge.protocol(connection).readMessageBegin() == ("createFeature", REPLY, -77)


def test_an_unknown_method_is_an_exception_and_keeps_the_connection(bridge):
    connection = bridge.connect()
    client = bridge.client(connection)
    connection.sendall(packed(bridge, head(b"paintFeature") + field(STRUCT, 1, point()) + STOP))
    with pytest.raises(TApplicationException) as raised:
        client.recv_createFeature()
    assert raised.value.type == TApplicationException.UNKNOWN_METHOD
    assert client.getFeaturesInRect(WORLD) == []


SIZES = {BOOL: 1, BYTE: 1, I16: 2, I32: 4, I64: 8, DOUBLE: 8}
UNKNOWN = {
    "numbers": b"".join(field(kind, 50 + kind, bytes(size)) for kind, size in SIZES.items()),
    "binary": field(STRING, 99, string(b"\xff\0\xfe")),
    "longest string": field(STRING, 99, string(bytes(65_536))),
    "longest list": field(LIST, 99, container(1000, I32) + bytes(4000)),
    "set": field(SET, 99, container(1, STRING) + string(b"a")),
    "map": field(MAP, 99, container(1, STRING, STRUCT) + string(b"a") + point()),
    "negative number": field(I32, -1, i32(1)),
    "nested structs": nested_structs(60),
    "nested lists": nested_lists(60),
}


@pytest.mark.parametrize("unknown", UNKNOWN.values(), ids=UNKNOWN)
def test_unknown_fields_are_skipped(bridge, unknown):
    connection = bridge.connect()
    connection.sendall(packed(bridge, create(unknown, at=point(unknown))))
    created = bridge.client(connection).recv_createFeature()
    assert (created.point, created.payload) == (Point(10, 20), "bus")


def declaring(length):
    """Starts of requests that announce `length` bytes or elements, and bring none."""
    return {
        f"name of {length}": CREATE[:4] + i32(length),
        f"payload of {length}": CREATE + field(STRING, 2, i32(length)),
        f"unknown string of {length}": CREATE + field(STRING, 99, i32(length)),
        f"list of {length}": CREATE + field(LIST, 99, container(length, I64)),
        f"set of {length}": CREATE + field(SET, 99, container(length, STRUCT)),
        f"map of {length}": CREATE + field(MAP, 99, container(length, STRING, STRING)),
    }


BROKEN_MESSAGES = {
    **declaring(HUGE),
    **declaring(-1),
    **declaring(-(2**31)),
    "string over the limit": create(field(STRING, 99, string(bytes(65_537)))),
    "list over the limit": create(field(LIST, 99, container(1001, BYTE) + bytes(1001))),
    "request over the limit": create(field(STRING, 99, string(bytes(65_536))) * 16),
    "structs over the limit": create(nested_structs(66)),
    "lists over the limit": create(nested_lists(66)),
    "very deep structs": create(nested_structs(200_000)),
    "very deep lists": create(nested_lists(200_000)),
    "payload that is not UTF-8": create(field(STRING, 2, string(b"\xff"))),
    "unknown type": create(field(77, 99, b"")),
    "unknown version": b"\x80\x02" + create()[2:],
    "unknown kind of message": head(b"createFeature", kind=9) + STOP,
}
BROKEN_STREAMS = {
    "HTTP": b"GET / HTTP/1.1\r\nHost: bridge\r\n\r\n",
    "compact protocol": b"\x82\x21\x00\x0dcreateFeature\0",
    "noise": random.Random(1).randbytes(4096),
    "huge frame or name": i32(HUGE),
    "frame or name over the limit": i32(2**20 + 1),
    "negative frame or name": i32(-1) + create(),
}


@pytest.mark.parametrize("name", [*BROKEN_MESSAGES, *BROKEN_STREAMS])
def test_a_broken_request_closes_only_its_connection(bridge, client, name):
    created, connection = client.createFeature(HERE, "bus"), bridge.connect()
    send(connection, BROKEN_STREAMS.get(name) or packed(bridge, BROKEN_MESSAGES[name]))
    assert_closed(connection, within=AT_ONCE)
    assert client.getFeaturesInRect(WORLD) == [created]


def test_a_request_that_ends_at_any_byte_writes_nothing(bridge, client):
    request = packed(bridge, create())
    for length in range(len(request)):
        with bridge.connect() as connection:
            connection.sendall(request[:length])
            connection.shutdown(socket.SHUT_WR)
            assert_closed(connection, within=AT_ONCE)
    assert client.getFeaturesInRect(WORLD) == []


def test_the_other_framing_gets_no_answer(bridge):
    connection = bridge.connect()
    connection.sendall(create() if bridge.is_framed else string(create()))
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
    assert_closed(connection, within=AT_ONCE)


def test_a_stalled_or_dripping_request_is_cut_off_but_an_idle_connection_is_not(node):
    with Bridge(node) as unframed, Bridge(node, "--thrift-framed") as framed:
        idle, began = [bridge.client() for bridge in (unframed, framed)], time.monotonic()
        created = [client.createFeature(HERE, "bus") for client in idle]
        stalled = [bridge.connect() for bridge in (unframed, framed)]
        stalled[0].sendall(create()[:-1])
        stalled[1].sendall(string(create())[:-1])

        dripping = unframed.connect()
        dripping.sendall(CREATE + field(STRING, 2, i32(60_000)))
        while not select.select([dripping], [], [], 0.5)[0]:
            assert time.monotonic() < began + PATIENCE
            send(dripping, b"x")
        assert time.monotonic() > began + AT_ONCE
        for connection in (dripping, *stalled):
            assert_closed(connection, within=PATIENCE)
        assert [client.getFeaturesInRect(WORLD) for client in idle] == [[feature] for feature in created]


def test_a_connection_beyond_256_is_closed_until_another_ends(node):
    def is_served():
        with suppress(TTransportException), bridge.connect() as connection:
            return bridge.client(connection).getFeaturesInRect(WORLD) == []

    with Bridge(node) as bridge:
        connections = [bridge.connect() for _ in range(256)]
        assert all(bridge.client(connection).deleteFeature(Feature(id="none")) is False for connection in connections)
        assert_closed(bridge.connect(), within=PATIENCE)
        connections[0].close()
        eventually(is_served, "room for a connection", PATIENCE)


@pytest.mark.parametrize("framing", [[], ["--thrift-framed"]], ids=["unframed", "framed"])
def test_memory_stays_level_under_broken_requests(node, framing):
    """The rounds offer over 100 MiB, and declare far more."""

    def round_of_requests():
        for request in [*BROKEN_STREAMS.values(), *(packed(bridge, message) for message in BROKEN_MESSAGES.values())]:
            with bridge.connect() as connection:
                send(connection, request)
                assert_closed(connection, within=AT_ONCE)
        assert client.getFeature(created.id) == created

    with Bridge(node, *framing) as bridge:
        client = bridge.client()
        created, before = client.createFeature(HERE, "bus"), peak_memory_mib(bridge.process)
        for _ in range(40):
            round_of_requests()
        assert peak_memory_mib(bridge.process) < before + 32
