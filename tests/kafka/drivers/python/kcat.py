"""Carries out orders by running kcat. The contract is in tests/kafka/clients.py."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import groupby

from orders import SASL_AUTHENTICATION_FAILED, Refusal, serve

# kcat prints an error's words, and not its code.
CODES = {
    "Offset out of range": 1,
    "Unknown topic or partition": 3,
    "Message size too large": 10,
    "Topic authorization failed": 29,
    "Group authorization failed": 30,
    "Transactional Id authorization failed": 53,
    "SASL authentication error": SASL_AUTHENTICATION_FAILED,
}
DELIVERED = re.compile(r"Message delivered to partition (\d+) \(offset (-?\d+)\)")
REBALANCED = re.compile(r"% Group \S+ rebalanced.*?(assign|revoke)")


def refusal(said):
    return Refusal(next((code for words, code in CODES.items() if words in said), -1), said[-2000:])


def command(settings, *words):
    flags = [f"-X{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in settings.items()]
    return ["kcat", *flags, *map(str, words)]


def run(settings, *words, feed=""):
    done = subprocess.run(command(settings, *words), input=feed, capture_output=True, encoding="utf-8", timeout=60)
    if done.returncode:
        raise refusal(done.stderr)
    return done


@contextmanager
def running(settings, *words, on_output, on_remark):
    """Yields a kcat, whose lines go to the two functions, and waits for its end."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    remarks = []

    def note(line):
        if not on_remark(line):
            remarks.append(line)
            sys.stderr.write(line)

    def follow(lines, take):
        for line in lines:
            take(line)

    with subprocess.Popen(command(settings, *words), encoding="utf-8", **pipes) as process:
        followed = (process.stdout, on_output), (process.stderr, note)
        readers = [threading.Thread(target=follow, args=each) for each in followed]
        for reader in readers:
            reader.start()
        try:
            with suppress(BrokenPipeError):
                yield process
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
            for reader in readers:
                reader.join()
    if process.returncode:
        raise refusal("".join(remarks))


def entry(line):
    message = json.loads(line)
    headers = message.get("headers", [])
    return {
        "key": message["key"],
        "value": message["payload"],
        "headers": list(zip(headers[::2], headers[1::2], strict=True)),
        "time": message["ts"],
        "partition": message["partition"],
        "offset": message["offset"],
    }


def produce(order):
    """A run of kcat has one partition and one set of headers. To -Z, what is empty is null."""
    for (partition, headers), records in groupby(order.records, lambda each: (each.get("partition"), each["headers"])):
        flags = [f"-H{name}={value}" for name, value in headers] + ([] if partition is None else ["-p", partition])
        lines = "".join(f"{record['key'] or ''}\t{record['value'] or ''}\n" for record in records)
        run(order.producer(), "-P", "-t", order.topic, "-K", "\t", "-Z", *flags, feed=lines)


def stream(order):
    def confirm(line):
        if delivered := DELIVERED.search(line):
            order.tell("confirmed", [*map(int, delivered.groups()), None])
        return delivered

    sent, words = 0, ["-P", "-E", "-vvv", "-t", order.topic, "-K", "\t"]
    with running(order.producer(), *words, on_output=str, on_remark=confirm) as process:
        for records in order.rounds():
            # It waits for a kilobyte of input, and skips empty lines.
            process.stdin.write("".join(f"{key}\t{value}\n" for key, value in records) + "\n" * 1024)
            process.stdin.flush()
            sent += len(records)
    return sent


def read(order):
    place = "-t", order.topic, "-p", order.partition, "-o", order.offset, "-c", order.count
    return [entry(line) for line in run(order.consumer(), "-C", "-J", *place).stdout.split("\n")[:-1]]


def member(order):
    def record(line):
        order.tell("record", entry(line))

    def report(line):
        if rebalanced := REBALANCED.search(line):
            kind = "assigned" if rebalanced[1] == "assign" else "revoked"
            order.tell(kind, list(map(int, re.findall(r"\[(\d+)\]", line))))
        return rebalanced or "Reached end" in line

    words = "-J", "-u", "-E", "-G", order.group, order.topic
    with running(order.member(), *words, on_output=record, on_remark=report) as process:
        while process.poll() is None and not order.stopped.wait(0.05):
            pass
        process.terminate()


def list_topics(order):
    return [topic["topic"] for topic in json.loads(run(order.connection(), "-L", "-J").stdout)["topics"]]


def describe_topic(order):
    [topic] = json.loads(run(order.connection(), "-L", "-J", "-t", order.topic).stdout)["topics"]
    if "error" in topic:
        raise refusal(topic["error"])
    return [len(partition["replicas"]) for partition in topic["partitions"]]


def offset_at(order):
    return int(run(order.connection(), "-Q", "-t", f"{order.topic}:{order.partition}:{order.time}").stdout.split()[-1])


ACTIONS = {act.__name__: act for act in (produce, stream, read, member, list_topics, describe_topic, offset_at)}
serve(lambda order: ACTIONS[order.action](order))
