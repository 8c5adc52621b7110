import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

import fabriq
from fake_node import HANG_UP
from harness import eventually


@pytest.fixture
def topic(client, name):
    client.create_topic(name, retention=timedelta(hours=1), max_bytes="1GB", partitions=1)
    return name


def texts(records):
    return [record.text for record in records]


def test_a_record_has_what_was_pushed_and_limits_are_lifted(client, topic):
    pushed = client.push(topic, b"\xff", key="é", headers={"a": "b"})
    ((record,),) = client.read(topic, to="latest")
    assert (record.id, record.body, record.key_bytes, record.headers) == (pushed, b"\xff", "é".encode(), {"a": "b"})
    assert abs(record.time - datetime.now(timezone.utc)) < timedelta(seconds=30)
    client.set_topic(topic, retention=None, max_bytes=None)
    assert client.get_topic(topic).items() >= {"retention": "forever", "max_bytes": None}.items()


def test_mistakes_are_invalid(client, topic):
    mistakes = [{"start": 0}, {"from_": "2h"}, {"to": datetime.now()}, {"max": 0}, {"group": "g", "offsets": {0: 0}}]
    for options in [*mistakes, {"group": "g", "key": "k"}]:
        with pytest.raises(fabriq.Error) as raised:
            client.read(topic, **options)
        assert raised.value.kind == "invalid"
    with pytest.raises(fabriq.Error, match="only a reader in a group"):
        client.read(topic).commit()


def test_a_part_of_a_read_is_committed(client, topic):
    for body in "abc":
        client.push(topic, body)
    with client.read(topic, group=topic) as first:
        first.commit(first.poll(10)[:1])
    with client.read(topic, group=topic, to="latest") as second:
        assert list(map(texts, second)) == [["b", "c"]]


def test_closing_the_client_ends_a_read_and_leaves_the_group(cluster, client, topic):
    client.reset_group(topic, topic, "latest")
    with ThreadPoolExecutor(1) as pool, fabriq.connect(cluster.url) as other:
        reader = other.read(topic, group=topic)
        reading = pool.submit(list, reader)
        eventually(lambda: reader._cursor._reading, "a read")
        assert client.get_group(topic)["readers"] == 1
    assert reading.result() == []
    assert client.get_group(topic)["readers"] == 0


def test_a_cancelled_read_loses_no_record(cluster, topic):
    async def main():
        async with await fabriq.aio.connect(cluster.url) as client, await client.read(topic, from_="latest") as reader:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(reader), 0.05)
            await client.push(topic, "a")
            return texts(await anext(reader))

    assert asyncio.run(main()) == ["a"]


def answer(position, *offsets, is_at_end=False):
    records = [{"partition": 0, "offset": offset, "body": str(offset)} for offset in offsets]
    positions = [] if position is None else [{"partition": 0, "offset": position}]
    return 200, {"records": records, "positions": positions, "is_at_end": is_at_end}


def test_a_reader_with_an_end_waits_for_the_partitions_that_it_is_owed(node):
    node.answer_in_turn(answer(2), answer(None), answer(1), answer(3, 1, 2), answer(2, is_at_end=True))
    with fabriq.connect(node.url()) as client, client.read("t", group="g", to="latest") as reader:
        assert (list(map(texts, reader)), reader.positions) == ([["1"]], {0: 2})


def test_a_read_is_repeated_from_the_same_positions(node):
    node.answer_in_turn(answer(7), HANG_UP, answer(8, 7))
    with fabriq.connect(node.url()) as client:
        assert texts(client.read("t", from_="latest").poll()) == ["7"]
    assert [call.body for call in node.calls[1:]] == 2 * [{"positions": [{"partition": 0, "offset": 7}], "wait": 0}]
