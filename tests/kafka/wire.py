"""Kafka's protocol on a bare socket, for what no client would send.

A layout names the fields: `b`, `h`, `i` and `q` are numbers as in `struct`, `s` is text, `y` bytes, `[x]` a list of
x, and `{...}` a list of tuples.
"""

import enum
import gzip
import io
import socket
import struct
import time
from typing import NamedTuple


class Error(enum.IntEnum):
    OTHER = -1
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    MESSAGE_TOO_LARGE = 10
    NOT_COORDINATOR = 16
    INVALID_TOPIC = 17
    NOT_ENOUGH_REPLICAS = 19
    INVALID_REQUIRED_ACKS = 21
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    UNSUPPORTED_SASL_MECHANISM = 33
    ILLEGAL_SASL_STATE = 34
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_REPLICA_ASSIGNMENT = 39
    INVALID_CONFIG = 40
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    INVALID_PRODUCER_EPOCH = 47
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    SASL_AUTHENTICATION_FAILED = 58
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    UNKNOWN_LEADER_EPOCH = 75
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    INVALID_RECORD = 87

    @classmethod
    def _missing_(cls, _):
        return cls.OTHER


class Api(NamedTuple):
    key: int
    version: int
    request: str
    answer: str = ""
    is_flexible: bool = False


PRODUCE = Api(0, 7, "shi{s{iy}}", "{s{ihqqq}}i")
FETCH = Api(1, 9, "iiiibii{s{iiqqi}}{s[i]}", "ihi{s{ihqqq{qq}y}}")
LIST_OFFSETS = Api(2, 2, "ib{s{iq}}", "i{s{ihqq}}")
METADATA = Api(3, 4, "[s]b", "i{isis}si{hsb{hii[i][i]}}")
OFFSET_COMMIT = Api(8, 7, "siss{s{iqis}}", "i{s{ih}}")
OFFSET_FETCH = Api(9, 3, "s{s[i]}", "i{s{iqsh}}h")
FIND_COORDINATOR = Api(10, 1, "sb", "ihsisi")
JOIN_GROUP = Api(11, 5, "siisss{sy}", "ihisss{ssy}")
HEARTBEAT = Api(12, 3, "siss", "ih")
LEAVE_GROUP = Api(13, 1, "ss", "ih")
SYNC_GROUP = Api(14, 3, "siss{sy}", "ihy")
SASL_HANDSHAKE = Api(17, 1, "s", "h[s]")
API_VERSIONS = Api(18, 0, "", "h{hhh}")
CREATE_TOPICS = Api(19, 4, "{sih{i[i]}{ss}}ib", "i{shs}")
DELETE_RECORDS = Api(21, 0, "{s{iq}}i", "i{s{iqh}}")
INIT_PRODUCER_ID = Api(22, 1, "si", "ihqh")
SASL_AUTHENTICATE = Api(36, 0, "y", "hsy")

GZIP, SNAPPY = 1, 2
NO_TAGS = b"\0"


def fields(layout):
    """Splits a layout at its outermost level."""
    depth, start = 0, 0
    for end, letter in enumerate(layout, 1):
        depth += (letter in "[{") - (letter in "]}")
        if depth == 0:
            yield layout[start:end]
            start = end


def unsigned(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + unsigned(number >> 7)


def signed(number):
    return unsigned(number << 1 ^ number >> 63)


def encode(layout, values, is_flexible=False):
    def one(field, value):
        if field in "bhiq":
            return struct.pack(f">{field}", value)
        value = value.encode() if isinstance(value, str) else value
        length = -1 if value is None else len(value)
        head = unsigned(length + 1) if is_flexible else one("h" if field == "s" else "i", length)
        if field in "sy" or not value:
            return head + (value or b"")
        if field[0] == "[":
            return head + b"".join(one(field[1:-1], each) for each in value)
        return head + b"".join(encode(field[1:-1], each, is_flexible) for each in value)

    return b"".join(one(*each) for each in zip(fields(layout), values, strict=True)) + NO_TAGS * is_flexible


def decode(layout, stream):
    def one(field):
        if field in "bhiq":
            return struct.unpack(f">{field}", stream.read(struct.calcsize(f">{field}")))[0]
        if (length := one("h" if field == "s" else "i")) < 0:
            return None
        if field in "sy":
            return stream.read(length).decode() if field == "s" else stream.read(length)
        return [one(field[1:-1]) if field[0] == "[" else decode(field[1:-1], stream) for _ in range(length)]

    return tuple(map(one, fields(layout)))


def header(api, correlation=0):
    return encode("hhis", [api.key, api.version, correlation, "wire"]) + NO_TAGS * api.is_flexible


def request(api, *values, correlation=0):
    return header(api, correlation) + encode(api.request, values, api.is_flexible)


def crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


CRC_TABLE = list(map(crc_of_byte, range(256)))


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def packed_records(values, key=None, headers=()):
    def sized(data):
        return signed(-1) if data is None else signed(len(data)) + data

    def one(delta, value):
        body = b"\0\0" + signed(delta) + sized(key) + sized(value) + signed(len(headers))
        body += b"".join(sized(part) for header in headers for part in header)
        return signed(len(body)) + body

    return b"".join(one(*each) for each in enumerate(values))


def seal(checked):
    """Makes a batch of the part that its checksum covers."""
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def batch_of(records, count, attributes=0, producer=(-1, -1, -1)):
    """`producer` is an id, an epoch and the first sequence number."""
    now = int(time.time() * 1000)
    return seal(struct.pack(">hiqqqhii", attributes, count - 1, now, now, *producer, count) + records)


def batch(*values, key=None, headers=(), attributes=0, **options):
    records = packed_records(values, key, headers)
    return batch_of(gzip.compress(records) if attributes == GZIP else records, len(values), attributes, **options)


def subscription(topic):
    return encode("h[s]y", [0, [topic], None])


class Closed(Exception):
    pass


class Connection:
    def __init__(self, address, key=None, wrap=lambda plain: plain):
        """`key` is `ID:SECRET`. Without one, it does not log in."""
        host, _, port = address.rpartition(":")
        self.socket, self.sent, self.received = wrap(socket.create_connection((host, port), timeout=30)), 0, 0
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if key:
            assert self(SASL_HANDSHAKE, "PLAIN")[0] == Error.NONE
            error, reason, _ = self(SASL_AUTHENTICATE, "\0" + key.replace(":", "\0"))
            assert error == Error.NONE, reason

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def __call__(self, api, *values):
        return self.receive(api, self.send(api, *values))

    def send_frame(self, frame):
        self.socket.sendall(encode("y", [frame]))

    def send(self, api, *values):
        """Returns the correlation id."""
        self.sent += 1
        self.send_frame(request(api, *values, correlation=self.sent))
        return self.sent

    def take(self, count):
        data = b""
        while len(data) < count:
            try:
                data += (more := self.socket.recv(count - len(data)))
            except ConnectionResetError as reset:
                raise Closed from reset
            if not more:
                raise Closed
        return data

    def frame(self):
        return self.take(int.from_bytes(self.take(4), "big"))

    def receive(self, api, correlation):
        stream = io.BytesIO(self.frame())
        answered, *answer = decode("i" + api.answer, stream)
        assert (answered, stream.read()) == (correlation, b"")
        return answer

    def is_closed(self):
        """Waits for the other end to close it, or to say something."""
        try:
            self.take(1)
        except Closed:
            return True
        return False

    def produce(self, topic, records, acks=-1, partition=0):
        """The error and the first offset."""
        [(_, [(_, error, offset, *_)])], _ = self(PRODUCE, None, acks, 10_000, [(topic, [(partition, records)])])
        return error, offset

    def send_fetch(self, topic, offset, wait_ms=0, bytes_max=1 << 20, epoch=-1, partition=0):
        wanted = [(topic, [(partition, epoch, offset, -1, bytes_max)])]
        return self.send(FETCH, -1, wait_ms, 1, bytes_max, 1, 0, -1, wanted, [])

    def fetched(self, correlation):
        """The error, the end of the partition, and the batches."""
        *_, [(_, [(_, error, end, *_, batches)])] = self.receive(FETCH, correlation)
        return error, end, batches

    def fetch(self, *place, **options):
        return self.fetched(self.send_fetch(*place, **options))

    def offset_at(self, topic, time, partition=0):
        """The error and the offset."""
        _, [(_, [(_, error, _, offset)])] = self(LIST_OFFSETS, -1, 0, [(topic, [(partition, time)])])
        return error, offset

    def brokers(self):
        return {id: f"{host}:{port}" for id, host, port, _ in self(METADATA, [], 0)[1]}


class Member:
    """A member of a group, one request at a time."""

    def __init__(self, connection, group, topic, instance=None):
        self.connection, self.group, self.topic, self.instance = connection, group, topic, instance
        self.id, self.generation = "", -1

    def send_join(self, session_ms=30_000, protocol="range", kind="consumer"):
        protocols = [(protocol, subscription(self.topic))]
        asked = self.group, session_ms, 30_000, self.id, self.instance, kind, protocols
        return self.connection.send(JOIN_GROUP, *asked)

    def joined(self, correlation):
        _, error, self.generation, _, _, self.id, _ = self.connection.receive(JOIN_GROUP, correlation)
        return error

    def join(self, **options):
        return self.joined(self.send_join(**options))

    def ask(self, api, *more):
        return self.connection(api, self.group, self.generation, self.id, self.instance, *more)

    def sync(self, *assignments):
        return tuple(self.ask(SYNC_GROUP, assignments)[1:])

    def heartbeat(self):
        return self.ask(HEARTBEAT)[1]

    def commit(self, offset=0, note=""):
        _, [(_, [(_, error)])] = self.ask(OFFSET_COMMIT, [(self.topic, [(0, offset, -1, note)])])
        return error
