"""What the two drivers of librdkafka share: taking orders, and its settings."""

import json
import os
import sys
import threading
import traceback
from types import SimpleNamespace

SASL_AUTHENTICATION_FAILED = 58
OUTPUT = threading.Lock()


class Refusal(Exception):
    """Its arguments are Kafka's error code and the client's words."""


class Order(SimpleNamespace):
    def tell(self, kind, what):
        with OUTPUT:
            print(json.dumps([self.id, kind, what]), flush=True)

    def connection(self):
        settings = {
            "bootstrap.servers": self.servers,
            "socket.timeout.ms": self.timeout_ms,
            "socket.connection.setup.timeout.ms": self.timeout_ms,
        }
        if self.mechanism:
            settings["security.protocol"] = "SASL_SSL" if self.ca else "SASL_PLAINTEXT"
            settings |= {"sasl.mechanism": self.mechanism, "sasl.username": self.user, "sasl.password": self.password}
        return settings | ({"ssl.ca.location": self.ca} if self.ca else {})

    def producer(self):
        settings = {"acks": self.acks, "enable.idempotence": self.acks == -1, "compression.type": self.compression}
        settings |= {"partitioner": "murmur2_random", "message.max.bytes": 8 << 20}
        settings |= {"request.timeout.ms": self.timeout_ms}
        return (
            self.connection()
            | settings
            | ({"transactional.id": self.transactional_id} if self.transactional_id else {})
        )

    def consumer(self):
        return self.connection() | {"fetch.wait.max.ms": 100, "auto.offset.reset": "error"}

    def member(self):
        settings = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 200, "auto.commit.interval.ms": 100}
        settings |= {"session.timeout.ms": self.session_ms, "max.poll.interval.ms": self.session_ms}
        settings |= {"partition.assignment.strategy": "cooperative-sticky"} if self.cooperative else {}
        return self.consumer() | settings | ({"group.instance.id": self.instance} if self.instance else {})

    def rounds(self):
        """The keys and values of a stream."""
        sent = 0
        while not self.stopped.wait(self.time / 1000):
            yield [(f"k{sent // self.count % 8}", str(number)) for number in range(sent, sent + self.count)]
            sent += self.count


def serve(act):
    def carry_out(order):
        try:
            order.tell("result", act(order))
        except Refusal as refusal:
            order.tell("error", dict(zip(("code", "text"), refusal.args, strict=True)))
        except Exception:
            order.tell("error", {"code": -1, "text": traceback.format_exc()})

    orders = {}
    for line in sys.stdin:
        order = Order(**json.loads(line), stopped=threading.Event())
        if order.action == "stop":
            orders[order.id].stopped.set()
        else:
            orders[order.id] = order
            threading.Thread(target=carry_out, args=[order]).start()
    os._exit(0)
