"""The binary protocol by hand, for requests that generated code cannot make."""

import struct
from contextlib import suppress

BOOL, BYTE, DOUBLE, I16, I32, I64, STRING, STRUCT, MAP, SET, LIST = 2, 3, 4, 6, 8, 10, 11, 12, 13, 14, 15
CALL, REPLY = 1, 2
STOP = b"\0"


def i32(number):
    return struct.pack(">i", number)


def string(data):
    return i32(len(data)) + data


def field(kind, number, value):
    return struct.pack(">bh", kind, number) + value


def head(method, kind=CALL):
    return bytes([0x80, 1, 0, kind]) + string(method) + i32(0)


def container(length, *kinds):
    """The head of a list or set, or with two kinds, of a map."""
    return bytes(kinds) + i32(length)


def nested_structs(depth):
    return field(STRUCT, 99, b"") * depth + STOP * depth


def nested_lists(depth):
    return field(LIST, 99, container(1, LIST) * (depth - 1) + container(0, BYTE))


def point(extra=b""):
    return field(DOUBLE, 1, struct.pack(">d", 10)) + extra + field(DOUBLE, 2, struct.pack(">d", 20)) + STOP


def create(extra=b"", at=None):
    """A call of createFeature(Point(10, 20), "bus"), with `extra` between its arguments."""
    return head(b"createFeature") + field(STRUCT, 1, at or point()) + extra + field(STRING, 2, string(b"bus")) + STOP


def packed(bridge, message):
    return string(message) if bridge.is_framed else message


def send(connection, data):
    """The bridge may close the connection before it has read everything."""
    with suppress(ConnectionError):
        connection.sendall(data)


def assert_closed(connection, within):
    connection.settimeout(within)
    with suppress(ConnectionResetError):
        assert connection.recv(200) == b""
