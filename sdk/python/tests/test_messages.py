import asyncio
from datetime import datetime, timedelta, timezone

import pytest

import fabriq
from harness import eventually

MIB = 2**20


@pytest.mark.parametrize(
    "body", [b"", b"\xff\x00", 'é"\\\n😀'.encode(), b"\x00" * MIB], ids=["empty", "binary", "escaped", "largest"]
)
def test_a_body_comes_back_as_it_went(client, queue, other, body):
    client.push(queue, body)
    delivery = client.pop(queue)
    delivery.ack_and_push([(other, delivery.body)])
    assert client.pop(other, wait=10).body == body


def test_attributes_come_back_as_they_went(client, queue):
    headers = {"text": "é", "binary": b"\xff", "repeated": [b"a", b"\xfe"], 'a"b': ""}
    before = datetime.now(timezone.utc)
    pushed = client.push(queue, "x", key="k/é", headers=headers, priority=9, tenant="acme", dedup_id="d", at=before)
    assert client.push(queue, fabriq.Message("again", key="k/é"), dedup_id="d") == pushed
    got = client.pop(queue, wait=10)
    assert (got.id, got.key, got.headers, got.priority, got.tenant) == (pushed, "k/é", headers, 9, "acme")
    assert (got.attempt, got.progress, got.origin, got.change) == (1, 0, None, None)
    assert abs(got.stored_at - before) < timedelta(seconds=30)
    got.release()
    assert client.pop(queue).lease > got.lease

    client.push(queue, "later", delay=timedelta(hours=1))
    assert client.get_queue(queue)["delayed"] == 1


@pytest.mark.parametrize(
    ("body", "attributes", "kind"),
    [
        (b"x" * (MIB + 1), {}, "too_large"),
        ("x", {"key": "é" * 257}, "too_large"),
        ("x", {"headers": {"h": [b""] * 65}}, "too_large"),
        ("x", {"headers": {"": "v"}}, "invalid"),
        ("x", {"priority": 256}, "invalid"),
        ("x", {"delay": float("nan")}, "invalid"),
        ("x", {"at": datetime(2030, 1, 1)}, "invalid"),
        ("x", {"colour": "red"}, "invalid"),
        ("\ud800", {}, "invalid"),
        (17, {}, "invalid"),
    ],
    ids=range(10),
)
def test_a_bad_message_is_refused_before_it_joins_a_batch(node, body, attributes, kind):
    with fabriq.connect(node.url()) as client, pytest.raises(fabriq.Error) as raised:
        client.push("q", body, **attributes)
    assert (raised.value.kind, node.calls) == (kind, [])


@pytest.mark.parametrize("name", ["..", "a/b", "a?b", "a b", "a\n", ""])
def test_a_name_cannot_change_a_path(node, name):
    with fabriq.connect(node.url()) as client:
        for call in (client.pop, client.purge_queue, client.table, client.producer):
            with pytest.raises(fabriq.Error, match="not a valid name"):
                call(name)


@pytest.mark.parametrize("outputs", [[("..", "x")], [("q", "x" * MIB)] * 4], ids=["seen here", "seen by the node"])
def test_an_invalid_output_nacks_its_input(client, queue, outputs):
    client.push(queue, "in")
    with pytest.raises(fabriq.Error, match=r"^failed") as raised:
        client.pop(queue).ack_and_push(outputs)
    assert raised.value.kind in ("invalid", "too_large")
    assert client.pop(queue, wait=10).attempt == 2


def test_a_refused_output_is_named_and_a_second_settlement_is_refused(client, queue):
    client.push(queue, "in")
    delivery = client.pop(queue)
    with pytest.raises(fabriq.Error) as raised:
        delivery.ack_and_push([("missing", "x")])
    assert (raised.value.kind, raised.value.target) == ("not_found", "missing")
    with pytest.raises(fabriq.Error, match="settled already"):
        delivery.ack()


def test_only_a_delivery_that_is_kept_is_renewed(client, queue):
    client.push(queue, "a")
    client.push(queue, "b")
    kept = client.pop(queue, lease=1)
    dropped = client.pop(queue, lease=1).id
    again = client.pop(queue, wait=10)
    assert (again.id, again.attempt) == (dropped, 2)
    kept.ack()


def test_a_consumer_that_is_dropped_gives_back_its_buffer(client, queue):
    for number in range(5):
        client.push(queue, str(number))
    for delivery in client.consume(queue):
        eventually(lambda: client.get_queue(queue)["leased"] == 5, "the buffer to fill")
        delivery.ack()
        break
    assert [client.pop(queue, wait=10).attempt for _ in range(4)] == [1] * 4


def test_a_pop_that_is_cancelled_takes_nothing(cluster, queue):
    async def main():
        async with await fabriq.aio.connect(cluster.url) as client:
            for round_ in range(20):
                popping = asyncio.create_task(client.pop(queue, wait=30))
                await client.push(queue, "x")
                await asyncio.sleep(round_ / 10_000)
                delivery = await client.pop(queue, wait=10) if popping.cancel() else popping.result()
                assert delivery.attempt == 1
                await delivery.ack()

    asyncio.run(main())
