"""Runs the drivers: one program for each Kafka client, which carries out many orders, also at the same time.

An order is a line of JSON with an `id`, an `action`, how to connect, and the members below. The driver answers with
lines `[ID, KIND, WHAT]`. The last is a `result`, or an `error` with Kafka's `code` and the client's `text`. The action
`stop` ends the order of that id.

    produce    topic, records, compression, acks, transactional_id. Gives each record's partition and offset, or null
    stream     topic. An idempotent producer sends 0, 1, 2 and so on, `count` every `time` ms under one of eight keys.
               Tells each `confirmed` partition, offset and value, and gives how many it has sent
    read       topic, partition, offset, count. Gives the records
    member     topic, group, cooperative, instance, session_ms. Tells what is `assigned` and `revoked`, and each
               `record` before it is committed
    offset_at  topic, partition, time, which may be -2 for the start and -1 for the end

The others are an administrator's calls, as in test_admin.py. Time-outs are shorter than the clients' defaults.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict

from harness import ROOT, eventually, stop
from wire import Error

DRIVERS, BUILT = ROOT / "tests/kafka/drivers", ROOT / "target/kafka"
JVM = "-Xmx192m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
COMMANDS = {
    "java": ["java", *JVM, "-cp", f"{BUILT}/java/classes:{BUILT}/java/lib/*", "Driver"],
    "confluent": [sys.executable, DRIVERS / "python/confluent.py"],
    "franz": [BUILT / "go/driver"],
    "kafkajs": ["node", DRIVERS / "js/driver.js"],
    "kcat": [sys.executable, DRIVERS / "python/kcat.py"],
}
CLIENTS = list(COMMANDS)
ADMINS = [name for name in CLIENTS if name != "kcat"]
USUAL = {
    "timeout_ms": 20_000,
    "compression": "none",
    "acks": -1,
    "transactional_id": None,
    "cooperative": False,
    "instance": None,
    "session_ms": 30_000,
    "copies": -1,
    "configs": {},
}
PATIENCE = 60


def record(value, key=None, headers=(), **members):
    return {"key": key, "value": value, "headers": list(headers), **members}


def values(records):
    return [each["value"] for each in records]


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(code, text)
        self.error, self.text = Error(code), text


class Job:
    """An order that has been given. `told` has what the driver has said of it, by kind.

    `turns` orders its records among those of other jobs.
    """

    def __init__(self, driver, order):
        self.driver, self.order, self.told = driver, order, defaultdict(list)
        self.held, self.turns, self.over = set(), [], threading.Event()

    def __str__(self):
        return f"{self.driver.name}'s {self.order['action']}"

    def note(self, kind, what):
        if kind == "assigned":
            self.held = self.held | set(what)
        elif kind == "revoked":
            self.held = self.held - set(what)
        elif kind == "record":
            self.turns.append(time.monotonic_ns())
        self.told[kind].append(what)
        if kind in ("result", "error"):
            self.over.set()

    def result(self, within=PATIENCE):
        assert self.over.wait(within), f"waited {within} s for the end of {self}"
        if self.told["error"]:
            raise Refused(**self.told["error"][0])
        return self.told["result"][0]

    def until(self, condition, what, every=0.02):
        def holds():
            assert not self.over.is_set(), f"{self} has ended with {self.result()}"
            return condition()

        return eventually(holds, f"{what} from {self}", PATIENCE, every)

    def records(self, count):
        self.until(lambda: len(self.told["record"]) >= count, f"{count} records")
        return self.told["record"]

    def interrupt(self):
        self.driver.send(self.order | {"action": "stop"})

    def stop(self):
        self.interrupt()
        return self.result()


class Driver:
    def __init__(self, name):
        self.name, self.jobs, self.ids = name, {}, itertools.count()
        env = os.environ | {"PYTHONPATH": str(BUILT / "python"), "KAFKAJS_NO_PARTITIONER_WARNING": "1"}
        self.process = subprocess.Popen(COMMANDS[name], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            id, kind, what = json.loads(line)
            self.jobs[id].note(kind, what)
        for job in self.unfinished():
            job.note("error", {"code": -1, "text": f"the driver has ended with {self.process.wait()}"})

    def send(self, order):
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        self.process.stdin.flush()

    def start(self, order):
        job = Job(self, order | {"id": next(self.ids)})
        self.jobs[job.order["id"]] = job
        self.send(job.order)
        return job

    def unfinished(self):
        return [job for job in list(self.jobs.values()) if not job.over.is_set()]

    def close(self):
        self.process.stdin.close()
        self.reader.join(PATIENCE)
        stop(self.process)
        self.process.stdout.close()


class Client:
    """A driver, and the members that all its orders have."""

    def __init__(self, driver, members):
        self.driver, self.name, self.members = driver, driver.name, members

    def having(self, **members):
        return Client(self.driver, self.members | members)

    def start(self, action, **members):
        return self.driver.start(USUAL | self.members | members | {"action": action})

    def __call__(self, action, **members):
        return self.start(action, **members).result()

    def refusal(self, action, **members):
        """Why an order fails, which it must do sooner than any client's time-outs would make it."""
        try:
            result = self.start(action, **members).result(within=15)
        except Refused as refused:
            return refused
        raise AssertionError(f"{self.name}'s {action} gave {result}")

    def read(self, count, offset=0, partition=0):
        return self("read", partition=partition, offset=offset, count=count)
