"""Carries out one order of the scenarios with the plain API."""

import itertools
import sys
import time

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


def push(client):
    with client.producer(order["queue"]) as producer:
        for pause, message in messages():
            if pause > 0:
                time.sleep(pause)
            producer.send(message)
    say(confirmed=producer.confirmed)


def pop(client):
    delivery = client.pop(order["queue"], **options("wait", "lease"))
    say_popped(delivery)
    if delivery:
        if order["then"] == "hold":
            sys.stdin.readline()
        {"nack": lambda: delivery.nack("no"), "release": delivery.release}.get(order["then"], delivery.ack)()
    say(settled=True)


def drain(client):
    acks = []
    with client.consume(order["queue"], **options("lease")) as consumer:
        for delivery in itertools.islice(consumer, order["count"]):
            say(body=delivery.text, key=delivery.key, attempt=delivery.attempt)
            acks.append(delivery.ack_nowait())
    say(acked=len([ack.result() for ack in acks]))


def work(client):
    def handle(task):
        say(started=task.text, attempt=task.attempt)
        if order.get("hold"):
            sys.stdin.readline()
        time.sleep(order.get("sleep", 0))
        return end_task(task)

    say(**vars(client.work(order["queue"], handle, **options("concurrency", "grace", "lease"))))


def parts(client):
    delivery = client.pop(order["queue"], wait=20, **options("lease"))
    for part in range(delivery.progress + 1, order["parts"] + 1):
        delivery.push_part(part, [(order["to"], str(part))])
        say(part=part)
        if part == order.get("stop_after"):
            return delivery.release()
    return delivery.ack()


def table(client):
    rows = client.create_table(order["name"])
    writes = [rows.put("a", "1", index=INDEX), rows.put("a", "2", if_version=0)]
    row, scanned = rows.get("a"), rows.scan_all()
    writes.append(rows.delete("a"))
    say_table(writes, row, scanned, rows.get("a"))


def topic(client):
    client.create_topic(order["name"], retention=3600, partitions=2)
    client.set_topic(order["name"], max_bytes=2**30, partitions=3)
    client.push(order["name"], "early")
    client.subscribe(order["name"], order["queue"], from_=position("from"))
    say_topic(client.get_topic(order["name"]))


def read(client):
    with client.read(order["name"], **read_options()) as reader:
        say(opened=True)
        if order.get("then") == "hold":
            sys.stdin.readline()
        for records in reader:
            say_records(records)
            if "group" in order:
                reader.commit()
                say(committed=len(records))
    say(positions=sorted(reader.positions.items()))


def group(client):
    lags = [listed["lag"] for listed in client.list_groups() if listed["name"] == order["group"]]
    client.reset_group(order["group"], order["name"], position("to"))
    shown = client.get_group(order["group"])
    client.delete_group(order["group"])
    say(lags=[*lags, shown["lag"]])


ACTIONS = {action.__name__: action for action in (push, pop, drain, work, parts, table, topic, read, group)}

with reporting_errors(), fabriq.connect(**options("timeout")) as connected:
    ACTIONS[order["do"]](connected)
