"""Rules of the protocol that clients rely on, and that they show only when something goes wrong."""

import io
import struct

import pytest

from harness import eventually
from servers import expected
from wire import (
    API_VERSIONS,
    GZIP,
    INIT_PRODUCER_ID,
    LEAVE_GROUP,
    METADATA,
    OFFSET_FETCH,
    PRODUCE,
    Api,
    Connection,
    Error,
    Member,
    batch,
    batch_of,
    decode,
    packed_records,
)

OK = Error.NONE
LAST_SEQUENCE = 2**31 - 1


@pytest.fixture
def topic(server):
    return server.topic()


@pytest.fixture
def leader(server, topic):
    with server.connect(server.leaders(topic)[0]) as connection:
        yield connection


def test_answers_keep_their_order_behind_a_waiting_fetch(server, topic, leader):
    fetch = leader.send_fetch(topic, 0, wait_ms=20_000)
    versions, metadata = leader.send(API_VERSIONS), leader.send(METADATA, [topic], 0)
    with server.connect(server.leaders(topic)[0]) as producer:
        assert producer.produce(topic, batch(b"awaited")) == (OK, 0)
    leader.socket.settimeout(10)
    assert b"awaited" in leader.fetched(fetch)[2]
    leader.receive(API_VERSIONS, versions)
    leader.receive(METADATA, metadata)


def test_batches_that_overlap_keep_their_order(topic, leader):
    sent = [leader.send(PRODUCE, None, -1, 10_000, [(topic, [(0, batch(b"a", b"b"))])]) for _ in range(40)]
    assert [leader.receive(PRODUCE, each)[0][0][1][0][1:3] for each in sent] == [(OK, 2 * at) for at in range(40)]


def test_a_version_from_the_future_is_answered_in_the_first_layout(server):
    with Connection(server.addresses[0]) as stranger:
        stranger.send(Api(API_VERSIONS.key, 99, "ss", is_flexible=True), "client", "1")
        _, error, apis = decode("i" + API_VERSIONS.answer, io.BytesIO(stranger.frame()))
        assert error == Error.UNSUPPORTED_VERSION
        assert [least for key, least, _ in apis if key == API_VERSIONS.key] == [0]
        assert stranger(API_VERSIONS)[0] == OK


def test_acks_0_gets_no_answer_and_its_failure_closes_the_connection(topic, leader):
    leader.send(PRODUCE, None, 0, 10_000, [(topic, [(0, batch(b"a"))])])
    assert leader.produce(topic, batch(b"b")) == (OK, 1)
    assert leader.produce(topic, batch(b"c"), acks=2) == (Error.INVALID_REQUIRED_ACKS, -1)
    leader.send(PRODUCE, None, 0, 10_000, [(topic, [(7, batch(b"d"))])])
    assert leader.is_closed()


def test_a_producers_sequences_and_epochs_are_checked(topic, leader):
    def send(epoch, sequence, count=2):
        return leader.produce(topic, batch(*[b"a"] * count, producer=(id, epoch, sequence)))

    id = eventually(lambda: (answer := leader(INIT_PRODUCER_ID, None, 0))[1] == OK and answer, "an id")[2]
    for _ in range(2):
        assert [send(0, sequence) for sequence in range(0, 10, 2)] == [(OK, offset) for offset in range(0, 10, 2)]
    assert send(0, 11) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert send(0, 10) == (OK, 10)
    assert send(0, 0) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert send(1, 12) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert send(1, 0) == (OK, 12)
    assert send(0, 12) == (Error.INVALID_PRODUCER_EPOCH, -1)

    id = leader(INIT_PRODUCER_ID, None, 0)[2]
    assert send(0, LAST_SEQUENCE) == (OK, 14)
    assert send(0, 1) == (OK, 16)


def test_a_fetch_gives_whole_batches_within_the_log(topic, leader):
    leader.produce(topic, batch(b"a" * 500, b"b", b"c", attributes=GZIP))
    error, end, batches = leader.fetch(topic, 1, bytes_max=1)
    assert (error, end, struct.unpack_from(">qi", batches)) == (OK, 3, (0, len(batches) - 12))
    assert leader.fetch(topic, 3) == (OK, 3, b"")
    assert leader.fetch(topic, 4)[0] == Error.OFFSET_OUT_OF_RANGE
    assert leader.fetch(topic, 0, epoch=1000)[0] == Error.UNKNOWN_LEADER_EPOCH
    assert leader.fetch(topic, 0, partition=1)[0] == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_bad_batch_is_refused(topic, leader):
    assert leader.produce(topic, batch(b"abc").replace(b"abc", b"abd"))[0] == expected("a batch with a wrong checksum")
    assert leader.produce(topic, batch(b"a") * 2)[0] == Error.INVALID_RECORD
    assert leader.produce(topic, batch_of(packed_records([b"a"]), count=2))[0] == Error.INVALID_RECORD
    assert leader.produce(topic, batch(b"a", attributes=0x20))[0] == Error.INVALID_RECORD
    assert leader.offset_at(topic, -1) == (OK, 0)
    large = batch(*[bytes(1 << 19)] * 34, attributes=GZIP)
    assert leader.produce(topic, large)[0] == expected("a batch that decompresses to 17 MiB")


def test_headers_have_limits(topic, leader):
    assert leader.produce(topic, batch(b"a", headers=[(b"name", None)] * 64)) == (OK, 0)
    for headers in ([(b"name", b"")] * 65, [(b"", b"value")]):
        error, _ = leader.produce(topic, batch(b"a", headers=headers))
        assert error == expected("a record with 65 headers, or one without a name")


@pytest.fixture
def member(server, topic, name):
    """Makes members of one group, each with a connection to its coordinator."""

    def make(instance=None):
        made.append(Member(server.connect(server.coordinator(name)), name, topic, instance))
        return made[-1]

    made = []
    yield make
    for each in made:
        each.connection.socket.close()


def test_a_rebalance_fences_commits(member):
    first, second, outsider = member(), member(), member()
    assert outsider.commit(0, "a note") == OK
    assert outsider.connection(OFFSET_FETCH, outsider.group, None)[1] == [(outsider.topic, [(0, 0, "a note", OK)])]
    assert [first.join(), first.join()] == [Error.MEMBER_ID_REQUIRED, OK]
    assert (first.heartbeat(), first.commit()) == (OK, Error.REBALANCE_IN_PROGRESS)
    assert first.sync((first.id, b"all")) == (OK, b"all")
    assert (first.commit(), outsider.commit()) == (OK, Error.UNKNOWN_MEMBER_ID)
    assert outsider.join(protocol="other") == Error.INCONSISTENT_GROUP_PROTOCOL

    assert second.join() == Error.MEMBER_ID_REQUIRED
    joining = second.send_join()
    eventually(lambda: first.heartbeat() == Error.REBALANCE_IN_PROGRESS, "a rebalance")
    assert first.commit() == OK
    assert (first.join(), second.joined(joining)) == (OK, OK)
    assert first.sync((first.id, b"some"), (second.id, b"rest")) == (OK, b"some")
    assert second.sync() == (OK, b"rest")
    first.generation -= 1
    assert (first.heartbeat(), first.commit()) == (Error.ILLEGAL_GENERATION,) * 2
    assert second.connection(LEAVE_GROUP, second.group, second.id)[1] == OK
    assert (second.heartbeat(), second.commit()) == (Error.UNKNOWN_MEMBER_ID,) * 2


def test_a_static_member_fences_its_former_self(member):
    old, new = member("same"), member("same")
    assert (old.join(), old.sync((old.id, b"all"))) == (OK, (OK, b"all"))
    assert (new.join(), new.generation, new.sync()) == (OK, old.generation, (OK, b"all"))
    assert (old.heartbeat(), old.commit(), new.commit()) == (Error.FENCED_INSTANCE_ID, Error.FENCED_INSTANCE_ID, OK)


def test_a_silent_member_loses_its_place(member):
    silent, outsider = member("silent"), member()
    assert silent.join(session_ms=999) == Error.INVALID_SESSION_TIMEOUT
    assert silent.join(session_ms=1000) == expected("a session of one second")
    eventually(lambda: outsider.commit() == OK, "the group to be empty")


def test_only_the_coordinator_serves_a_group(server, topic, name):
    other = next(address for address in server.addresses if address != server.coordinator(name))
    with server.connect(other) as connection:
        assert Member(connection, name, topic).join() == Error.NOT_COORDINATOR


def test_any_node_serves_any_partition(cluster, server, topic):
    for offset, address in enumerate(server.addresses):
        with server.connect(address) as connection:
            assert connection.produce(topic, batch(address.encode())) == (OK, offset)
            assert address.encode() in connection.fetch(topic, offset, wait_ms=10_000)[2]
