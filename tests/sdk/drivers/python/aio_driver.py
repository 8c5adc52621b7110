"""Carries out one order of the scenarios with the asyncio API."""

import asyncio
import sys

import fabriq
from orders import (
    INDEX,
    end_task,
    messages,
    options,
    order,
    position,
    read_options,
    reporting_errors,
    say,
    say_popped,
    say_records,
    say_table,
    say_topic,
)


async def push(client):
    async with client.producer(order["queue"]) as producer:
        for pause, message in messages():
            if pause > 0:
                await asyncio.sleep(pause)
            await producer.send(message)
    say(confirmed=producer.confirmed)


async def pop(client):
    delivery = await client.pop(order["queue"], **options("wait", "lease"))
    say_popped(delivery)
    if delivery:
        if order["then"] == "hold":
            await asyncio.to_thread(sys.stdin.readline)
        await {"nack": lambda: delivery.nack("no"), "release": delivery.release}.get(order["then"], delivery.ack)()
    say(settled=True)


async def drain(client):
    acks = []
    async with client.consume(order["queue"], **options("lease")) as consumer:
        while len(acks) < order["count"]:
            delivery = await anext(consumer)
            say(body=delivery.text, key=delivery.key, attempt=delivery.attempt)
            acks.append(delivery.ack_nowait())
    say(acked=len([await ack for ack in acks]))


async def work(client):
    async def handle(task):
        say(started=task.text, attempt=task.attempt)
        if order.get("hold"):
            await asyncio.to_thread(sys.stdin.readline)
        await asyncio.sleep(order.get("sleep", 0))
        return end_task(task)

    say(**vars(await client.work(order["queue"], handle, **options("concurrency", "grace", "lease"))))


async def parts(client):
    delivery = await client.pop(order["queue"], wait=20, **options("lease"))
    for part in range(delivery.progress + 1, order["parts"] + 1):
        await delivery.push_part(part, [(order["to"], str(part))])
        say(part=part)
        if part == order.get("stop_after"):
            return await delivery.release()
    return await delivery.ack()


async def table(client):
    rows = await client.create_table(order["name"])
    writes = [await rows.put("a", "1", index=INDEX), await rows.put("a", "2", if_version=0)]
    row, scanned = await rows.get("a"), await rows.scan_all()
    writes.append(await rows.delete("a"))
    say_table(writes, row, scanned, await rows.get("a"))


async def topic(client):
    await client.create_topic(order["name"], retention=3600, partitions=2)
    await client.set_topic(order["name"], max_bytes=2**30, partitions=3)
    await client.push(order["name"], "early")
    await client.subscribe(order["name"], order["queue"], from_=position("from"))
    say_topic(await client.get_topic(order["name"]))


async def read(client):
    async with await client.read(order["name"], **read_options()) as reader:
        say(opened=True)
        if order.get("then") == "hold":
            await asyncio.to_thread(sys.stdin.readline)
        async for records in reader:
            say_records(records)
            if "group" in order:
                await reader.commit()
                say(committed=len(records))
    say(positions=sorted(reader.positions.items()))


async def group(client):
    lags = [listed["lag"] for listed in await client.list_groups() if listed["name"] == order["group"]]
    await client.reset_group(order["group"], order["name"], position("to"))
    shown = await client.get_group(order["group"])
    await client.delete_group(order["group"])
    say(lags=[*lags, shown["lag"]])


ACTIONS = {action.__name__: action for action in (push, pop, drain, work, parts, table, topic, read, group)}


async def main():
    async with await fabriq.aio.connect(**options("timeout")) as client:
        await ACTIONS[order["do"]](client)


with reporting_errors():
    asyncio.run(main())
