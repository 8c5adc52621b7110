import pickle

import pytest

import fabriq
from fake_node import HANG_UP, refusal

BUSY = (503, refusal("unavailable"))
IN_DOUBT = (503, refusal("unavailable", outcome_unknown=True))
FULL = (429, refusal("full") | {"results": [refusal("full")]})


def failure(call, *arguments):
    with pytest.raises(fabriq.Error) as raised:
        call(*arguments)
    error = pickle.loads(pickle.dumps(raised.value))
    label = str(error).partition(": ")[0]
    assert label == ("outcome unknown" if error.outcome_unknown else "failed")
    return error.kind, label


@pytest.mark.parametrize(
    ("answers", "kind", "label"),
    [
        ([BUSY], "unavailable", "failed"),
        ([HANG_UP], "unavailable", "outcome unknown"),
        ([IN_DOUBT, BUSY], "unavailable", "outcome unknown"),
        ([(200, {"results": [IN_DOUBT[1]]}), (200, {"results": [BUSY[1]]})], "unavailable", "outcome unknown"),
        ([HANG_UP, FULL], "full", "failed"),
        ([HANG_UP, (401, refusal("denied"))], "denied", "outcome unknown"),
        ([(400, refusal("from_the_future"))], "other", "failed"),
        ([(200, {"results": []})], "other", "outcome unknown"),
    ],
)
def test_a_push_is_unknown_only_after_a_try_with_no_verdict(node, answers, kind, label):
    with fabriq.connect(node.url(), timeout=0.6) as client:
        node.answer_in_turn(*answers)
        assert failure(client.push, "q", "body") == (kind, label)
    assert len(node.calls) >= len(answers)
    assert node.calls[0].key
    assert all(call == node.calls[0] for call in node.calls)


def test_a_post_that_may_have_arrived_is_not_repeated(node):
    with fabriq.connect(node.url()) as client:
        node.answer_in_turn(BUSY, HANG_UP, (200, {}))
        assert failure(client.redrive, "q") == ("unavailable", "outcome unknown")
    assert len(node.calls) == 2


def test_a_read_is_never_unknown(node):
    with fabriq.connect(node.url(), timeout=0.3) as client:
        node.answer_in_turn(HANG_UP)
        assert failure(client.table("t").scan) == ("unavailable", "failed")


def test_a_lost_pop_is_cancelled_before_the_queue_counts_as_empty(node):
    with fabriq.connect(node.url()) as client:
        node.answer_in_turn(HANG_UP, BUSY, (200, {}), (200, {"messages": []}))
        assert client.pop("q") is None
    assert [call.verb for call in node.calls] == ["pop", "cancel", "cancel", "pop"]
    assert node.calls[1].body == {"pop": node.calls[0].key}
    assert node.calls[3].key != node.calls[0].key


def test_a_last_attempt_is_handed_out_only_once_it_has_been_started(node):
    def popped(body):
        message = {"id": body, "body": body, "receipt": body, "headers": {}, "lease_ms": 30_000, "needs_start": True}
        return 200, {"messages": [message]}

    lost = (409, refusal("conflict") | {"results": [refusal("conflict")]})
    with fabriq.connect(node.url()) as client, client.consume("q", prefetch=0) as consumer:
        node.answer_in_turn(popped("lost"), lost, popped("kept"), (200, {"results": [{}]}))
        assert next(consumer).text == "kept"
    assert [call.verb for call in node.calls] == ["pop", "start", "pop", "start"]
