import threading

import pytest

import fabriq
from fake_node import refusal, stored
from harness import eventually


class Gate:
    """Holds the answer to each batch that starts with the body "held", until it is opened."""

    def __init__(self, node, answer=stored):
        self.opened, self.then = threading.Event(), answer
        node.answer = self.answer

    def answer(self, call):
        if call.body["messages"][0]["body"] != "held":
            return stored(call)
        assert self.opened.wait(15)
        return self.then(call)


def batches(node):
    return [[message["body"] for message in call.body["messages"]] for call in node.calls]


def test_what_piles_up_behind_a_request_goes_as_one_and_holds_up_no_other_queue(node):
    gate = Gate(node)
    bodies = [str(number) for number in range(1500)]
    with fabriq.connect(node.url()) as client, client.producer("busy") as producer:
        producer.send("held", key="k")
        eventually(lambda: node.calls, "a lone message to leave")
        confirmations = [producer.send(body, key="k") for body in bodies]
        with pytest.raises(fabriq.Error, match="key"):
            client.push("busy", "bad", key="")
        assert client.push("quiet", "passes") == "passes"
        gate.opened.set()
    assert batches(node) == [["held"], ["passes"], bodies[:1000], bodies[1000:]]
    assert [confirmation.result() for confirmation in confirmations] == bodies
    assert producer.confirmed == 1501


def test_a_failure_leaves_no_gap_in_its_key(node):
    gate = Gate(node, lambda _: (429, refusal("full") | {"results": [refusal("full")]}))
    with fabriq.connect(node.url()) as client:
        producer = client.producer("q")
        producer.send("held", key="k")
        eventually(lambda: node.calls, "the first message to leave")
        behind, beside = producer.send("behind", key="k"), producer.send("beside", key="other")
        gate.opened.set()
        with pytest.raises(fabriq.Error, match=r"^failed: not sent"):
            behind.result()
        assert beside.result() == "beside"
        with pytest.raises(fabriq.Error, match=r"^failed: not sent"):
            producer.send("later", key="k")
        with pytest.raises(fabriq.Error, match=r"^failed: it is full"):
            producer.flush()
        producer.send("again", key="k")
    assert batches(node) == [["held"], ["beside"], ["again"]]


def test_a_sender_waits_while_the_buffer_is_full(node):
    gate = Gate(node)
    with fabriq.connect(node.url()) as client, client.producer("q") as producer:
        producer.send("held", key="k")
        eventually(lambda: node.calls, "the first message to leave")
        threading.Timer(0.3, gate.opened.set).start()
        for _ in range(12):
            producer.send("x" * 2**20, key="k")
        assert gate.opened.is_set()
    assert producer.confirmed == 13
