"""Whatever comes in on a socket, a node goes on, and in the same memory."""

import contextlib
import random
import socket
import struct
import zlib

import pytest

from api import SharedCluster
from harness import peak_memory_mib
from servers import IS_LONG, Server
from wire import (
    API_VERSIONS,
    CREATE_TOPICS,
    DELETE_RECORDS,
    FETCH,
    FIND_COORDINATOR,
    GZIP,
    HEARTBEAT,
    INIT_PRODUCER_ID,
    JOIN_GROUP,
    LEAVE_GROUP,
    LIST_OFFSETS,
    METADATA,
    OFFSET_COMMIT,
    OFFSET_FETCH,
    PRODUCE,
    SASL_AUTHENTICATE,
    SASL_HANDSHAKE,
    SNAPPY,
    SYNC_GROUP,
    Api,
    Closed,
    Connection,
    Error,
    batch,
    batch_of,
    encode,
    header,
    packed_records,
    request,
    seal,
    signed,
    subscription,
    unsigned,
)

MOST = 2**31 - 1
GROWTH_MIB_MAX = 64
CHECKED_FROM = 21
ZSTD = 4
FLEXIBLE_METADATA = Api(3, 9, "{s}bbb", is_flexible=True)


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """A node that does nothing else."""
    with SharedCluster(tmp_path_factory.mktemp("lone"), shards=1) as cluster:
        cluster.launch(1)
        yield cluster


@pytest.fixture
def door(lone):
    """Afterwards the node must still serve, and must not have grown or panicked."""
    [node], door = lone.nodes, Server.of(lone)
    topic, before = door.topic(), peak_memory_mib(node.process)
    yield door
    with door.connect() as connection:
        assert connection.produce(topic, batch(b"still here")) == (Error.NONE, 0)
        assert b"still here" in connection.fetch(topic, 0)[2]
    assert "panicked" not in node.log()
    assert peak_memory_mib(node.process) - before < GROWTH_MIB_MAX


def samples(topic, group):
    """A good request of each kind."""
    setting, member = ("retention.ms", "60000"), (group, 1, "member", None)
    asked = [
        (PRODUCE, None, -1, 100, [(topic, [(0, batch(b"a", b"b"))])]),
        (PRODUCE._replace(version=9, is_flexible=True), None, 1, 100, [(topic, [(0, batch(b"c"))])]),
        (FETCH, -1, 0, 0, 1000, 0, 0, -1, [(topic, [(0, 0, 0, -1, 1000)])], []),
        (LIST_OFFSETS, -1, 0, [(topic, [(0, 1000)])]),
        (METADATA, [topic], 0),
        (FLEXIBLE_METADATA, [(topic,)], 0, 0, 0),
        (OFFSET_COMMIT, group, -1, "", None, [(topic, [(0, 0, -1, "note")])]),
        (OFFSET_FETCH, group, [(topic, [0])]),
        (FIND_COORDINATOR, group, 0),
        (JOIN_GROUP, group, 1000, 100, "", None, "consumer", [("range", subscription(topic))]),
        (HEARTBEAT, *member),
        (LEAVE_GROUP, group, "member"),
        (SYNC_GROUP, *member, [("member", b"all")]),
        (Api(15, 5, "[s]b", is_flexible=True), [group], 0),
        (Api(16, 4, "[s]", is_flexible=True), ["Stable"]),
        (SASL_HANDSHAKE, "PLAIN"),
        (Api(18, 3, "ss", is_flexible=True), "client", "1"),
        (CREATE_TOPICS, [(topic, 1, -1, [], [setting])], 100, 0),
        (Api(20, 1, "[s]i"), ["missing"], 100),
        (DELETE_RECORDS, [(topic, [(0, 0)])], 100),
        (INIT_PRODUCER_ID, None, 100),
        (Api(23, 3, "i{s{iii}}"), -1, [(topic, [(0, 0, 0)])]),
        (Api(32, 1, "{bs[s]}b"), [(2, topic, ["retention.ms"])], 0),
        (Api(33, 0, "{bs{ss}}b"), [(2, topic, [setting])], 0),
        (SASL_AUTHENTICATE, b"\0user\0password"),
        (Api(37, 0, "{si{[i]}}ib"), [(topic, 2, None)], 100, 1),
        (Api(42, 0, "[s]"), [group]),
        (Api(44, 0, "{bs{sbs}}b"), [(2, topic, [(setting[0], 0, setting[1])])], 0),
        (Api(60, 0, "b", is_flexible=True), 0),
    ]
    return [request(*each) for each in asked]


def test_the_samples_are_good_and_cover_all_that_is_served(door, name):
    frames = samples(door.topic(), name)
    with door.connect() as connection:
        assert {frame[1] for frame in frames} == {key for key, *_ in connection(API_VERSIONS)[1]}
        for frame in frames:
            connection.send_frame(frame)
            connection.frame()


def test_nothing_is_served_before_sasl(door, name):
    topic = door.topic()
    for frame in samples(topic, name):
        if frame[1] not in (API_VERSIONS.key, SASL_HANDSHAKE.key):
            for has_shaken_hands in (False, True) if frame[1] != SASL_AUTHENTICATE.key else (False,):
                with Connection(door.addresses[0]) as stranger:
                    if has_shaken_hands:
                        stranger(SASL_HANDSHAKE, "PLAIN")
                    stranger.send_frame(frame)
                    assert stranger.is_closed()
    with door.connect() as connection:
        assert connection.offset_at(topic, -1) == (Error.NONE, 0)


def test_a_failed_login_ends_the_connection(door):
    with Connection(door.addresses[0]) as stranger:
        offered = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
        error, mechanisms = stranger(SASL_HANDSHAKE, "GSSAPI")
        assert (error, sorted(mechanisms)) == (Error.UNSUPPORTED_SASL_MECHANISM, offered)
        assert stranger.is_closed()
    user = door.key.partition(":")[0]
    for mechanism in offered:
        for token in ("", "\0\0", f"\0{user}\0", f"n,,n={user}"):
            with Connection(door.addresses[0]) as stranger:
                stranger(SASL_HANDSHAKE, mechanism)
                assert stranger(SASL_AUTHENTICATE, token)[0] == Error.SASL_AUTHENTICATION_FAILED
                assert stranger.is_closed()


def test_after_the_first_handshake_a_token_is_a_bare_frame(door):
    with Connection(door.addresses[0]) as connection:
        assert connection(SASL_HANDSHAKE._replace(version=0), "PLAIN")[0] == Error.NONE
        connection.send_frame("\0" + door.key.replace(":", "\0"))
        assert connection.frame() == b""
        assert connection.brokers()
        assert connection(SASL_HANDSHAKE, "PLAIN")[0] == Error.ILLEGAL_SASL_STATE


def test_a_huge_length_or_count_closes_the_connection(door):
    most = struct.pack(">i", MOST)
    frames = [
        b"",
        b"\0\3",
        header(Api(999, 0, "")),
        header(METADATA._replace(version=99)),
        header(METADATA) + most,
        header(METADATA) + encode("ih", [1, 2**15 - 1]),
        header(METADATA) + encode("i", [4 << 20]) + bytes(8 << 20),
        header(FLEXIBLE_METADATA) + unsigned(2**32 - 1),
        header(FLEXIBLE_METADATA) + b"\xff" * 20,
        header(FLEXIBLE_METADATA)[:-1] + unsigned(MOST),
        header(PRODUCE) + encode("shi", [None, 1, 0]) + most,
        header(PRODUCE) + encode("shiisii", [None, 1, 0, 1, "topic", 1, 0]) + most,
    ]
    for data in [most, b"\xff" * 4, encode("i", [(16 << 20) + 1]), *(encode("y", [frame]) for frame in frames)]:
        with door.connect() as connection:
            connection.socket.sendall(data)
            assert connection.is_closed(), data[:60]
    with Connection(door.addresses[0]) as stranger:
        stranger(API_VERSIONS)
        stranger.socket.sendall(encode("i", [1 << 20]))
        assert stranger.is_closed()


@pytest.mark.parametrize("numbers", [[0, 0], range(10_001)])
def test_naming_a_partition_twice_or_too_many_closes_the_connection(door, numbers):
    topic = door.topic()
    fetch = FETCH, -1, 0, 0, 1000, 0, 0, -1, [(topic, [(number, 0, 0, -1, 1000) for number in numbers])], []
    for asked in (fetch, (LIST_OFFSETS, -1, 0, [(topic, [(number, 1000) for number in numbers])])):
        with door.connect() as connection:
            connection.send(*asked)
            assert connection.is_closed()


def test_a_member_that_brings_too_much_is_refused(door, name):
    wish = subscription(door.topic())
    with door.connect() as connection:
        for protocols in ([(str(number), wish) for number in range(17)], [("range", wish + bytes(256 << 10))]):
            _, error, *_ = connection(JOIN_GROUP, name, 30_000, 100, "", "one", "consumer", protocols)
            assert error == Error.GROUP_MAX_SIZE_REACHED


def test_a_batch_that_claims_too_much_is_refused(door):
    def record(*fields):
        body = b"\0\0\0" + b"".join(map(signed, fields))
        return signed(len(body)) + body

    topic = door.topic()
    records = [signed(MOST), record(MOST), record(-1, MOST), record(-1, -1, MOST), record(-1, -1, 1, MOST)]
    with door.connect() as connection:
        for each in [batch_of(packed_records([b"a"]), MOST), *(batch_of(each, 1) for each in records)]:
            assert connection.produce(topic, each) == (Error.INVALID_RECORD, -1)


def test_a_decompression_bomb_is_refused(door):
    start, packer = signed(1 << 30) + b"\0\0\0" + signed(-1) + signed((1 << 30) - 11), zlib.compressobj(wbits=31)
    gzip = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    gzip += (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)) * 900
    # A frame with a window of 128 KiB, and blocks that each repeat a zero so often.
    zstd = b"\x28\xb5\x2f\xfd\0\x38" + ((1 << 20 | 2).to_bytes(3, "little") + b"\0") * 100_000
    topic = door.topic()
    with door.connect() as connection:
        for compression, bomb in ((GZIP, gzip), (ZSTD, zstd), (SNAPPY, unsigned(2**32 - 1) + b"\0a")):
            assert connection.produce(topic, batch_of(bomb, 1, compression)) == (Error.MESSAGE_TOO_LARGE, -1)


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, width = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 8])
        edges = bytes(width), b"\xff" * width, b"\x7f".ljust(width, b"\xff"), b"\x80".ljust(width, b"\0")
        data[at : at + width] = rng.choice([*edges, rng.randbytes(width), bytes([rng.randrange(13)]), b""])
    return bytes(data)


def test_mutated_requests_do_no_harm(door, lone, name):
    rng, topic = random.Random(1), door.topic()
    frames, answered, rounds = samples(topic, name), 0, 30_000 if IS_LONG else 1500
    batches = [batch(b"a" * 20, b"b", attributes=each, producer=(1, 0, 0))[CHECKED_FROM:] for each in (0, GZIP)]
    for _ in range(rounds):
        frame = mutate(rng, rng.choice(frames))
        if rng.random() < 0.2:
            frame = request(PRODUCE, None, -1, 100, [(topic, [(0, seal(mutate(rng, rng.choice(batches))))])])
        # A fetch or a join may have been told to wait.
        with door.connect() as connection, contextlib.suppress(Closed, TimeoutError):
            connection.send_frame(frame)
            connection.socket.shutdown(socket.SHUT_WR)
            connection.socket.settimeout(0.5)
            answered += bool(connection.frame())
    assert rounds / 5 < answered < rounds
    assert lone.cli.lines("topic", "read", topic, "--json")
