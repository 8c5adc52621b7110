"""What depends on the state of a whole process: its end, a fork, and its tracer."""

import json
import os
import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import need

SDK = Path(__file__).parents[1]

TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "shop=17"}


@pytest.fixture
def run(cluster):
    def run(program, *arguments):
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(program), *arguments]
        env = os.environ | {"FABRIQ_URL": cluster.url, "PYTHONPATH": str(SDK / "src")}
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout

    return run


def test_the_readmes_first_program_runs(run):
    assert run(re.search(r"```python\n(.*?)```", (SDK / "README.md").read_text(), re.DOTALL)[1]) == "world\n"


def test_a_program_that_never_closes_sends_what_is_pending_and_gives_back_its_buffer(run, client, queue, other):
    program = """
        import sys, fabriq
        client = fabriq.connect()
        consumer = client.consume(sys.argv[1])
        next(consumer).ack_nowait()
        producer = client.producer(sys.argv[2])
        for _ in range(3000):
            producer.send("x")
    """
    for _ in range(5):
        client.push(queue, "x")
    run(program, queue, other)
    assert client.get_queue(other)["pushed"] == 3000
    assert client.get_queue(queue).items() >= {"acked": 1, "ready": 4}.items()


def test_a_forked_child_has_connections_of_its_own(run, client, queue, other):
    program = """
        import os, sys, warnings, fabriq
        warnings.simplefilter("ignore", DeprecationWarning)

        def connections():
            links = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
            inodes = [line.split()[9] for line in open_tcp()]
            return {inode for inode in inodes if any(link.endswith(f"socket:[{inode}]") for link in links)}

        def open_tcp():
            with open("/proc/net/tcp") as table:
                return list(table)

        client = fabriq.connect()
        producer, consumer = client.producer(sys.argv[1]), client.consume(sys.argv[2])
        held = next(consumer)
        parents = connections()
        assert parents
        child = os.fork()
        for _ in range(50):
            producer.send("x").result()
        if child:
            assert os.waitpid(child, 0)[1] == 0
            held.ack()
            next(consumer).ack()
        else:
            assert connections().isdisjoint(parents)
            try:
                next(consumer)
            except fabriq.Error as error:
                print(error.kind)
    """
    client.push(other, "a")
    client.push(other, "b")
    assert run(program, queue, other) == "invalid\n"
    assert (client.get_queue(queue)["pushed"], client.get_queue(other)["acked"]) == (100, 2)


def test_a_client_that_is_dropped_ends_its_thread(run):
    program = """
        import threading, fabriq
        client = fabriq.connect()
        (thread,) = set(threading.enumerate()) - {threading.main_thread()}
        del client
        thread.join()
    """
    run(program)


def test_a_handlers_pushes_and_outputs_carry_its_trace_with_no_tracer(run, client, queue, other):
    program = """
        import sys, threading, fabriq
        client, stop = fabriq.connect(), threading.Event()

        def handle(task):
            stop.set()
            client.push(sys.argv[2], "pushed")
            return [(sys.argv[2], "output"), (sys.argv[2], fabriq.Message("own", headers={"traceparent": "mine"}))]

        client.work(sys.argv[1], handle, stop=stop)
        client.push(sys.argv[2], "after")
        assert "opentelemetry" not in sys.modules
    """
    client.push(queue, "x", headers=TRACE)
    run(program, queue, other)
    got = {delivery.text: delivery.headers for delivery in (client.pop(other, wait=10) for _ in range(4))}
    assert got == {"pushed": TRACE, "output": TRACE, "own": {"traceparent": "mine"}, "after": {}}


def test_spans_link_a_push_its_task_and_the_output(run, client, queue, other):
    need(find_spec("opentelemetry"), "opentelemetry-sdk")
    program = """
        import json, logging, sys, threading, fabriq
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        logging.disable()
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        client, stop = fabriq.connect(), threading.Event()

        def handle(task):
            if task.attempt == 1:
                raise KeyError("not yet")
            stop.set()
            return [(sys.argv[2], "output")]

        with trace.get_tracer("shop").start_as_current_span("order"):
            client.push(sys.argv[1], "x")
        client.work(sys.argv[1], handle, stop=stop)
        print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
    """
    send, order, failed, process = json.loads(run(program, queue, other))
    assert (send["name"], send["kind"]) == (f"send {queue}", "SpanKind.PRODUCER")
    assert (process["name"], process["kind"]) == (f"process {queue}", "SpanKind.CONSUMER")
    assert send["parent_id"] == order["context"]["span_id"]
    assert failed["parent_id"] == process["parent_id"] == send["context"]["span_id"]
    assert (failed["status"]["status_code"], failed["attributes"]["error.type"]) == ("ERROR", "KeyError")
    assert process["attributes"]["messaging.system"] == "fabriq"
    assert process["attributes"]["messaging.message.id"] == send["attributes"]["messaging.message.id"]
    ids = client.pop(other, wait=10).headers["traceparent"].split("-")[1:3]
    assert [f"0x{each}" for each in ids] == [order["context"]["trace_id"], process["context"]["span_id"]]
