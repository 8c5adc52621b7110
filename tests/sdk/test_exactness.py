"""The checker notices each kind of fault, when it is planted in what a real queue has delivered."""

import pytest

from exactness import assert_exact, faults, numbered

SENT = numbered(range(12), keys=3)


@pytest.fixture(scope="module")
def received(api):
    queue = api.queue()
    api.push(queue, *SENT)
    return api.drain(queue)


def swapped(messages, one, other):
    by_body = {message["body"]: message for message in messages}
    return [by_body[{one: other, other: one}.get(body, body)] for body in by_body]


@pytest.mark.parametrize(
    ("plant", "found"),
    [
        (lambda came: [message for message in came if message["body"] != "4"], ["lost 4"]),
        (lambda came: [message for message in came if message["body"] != "11"], ["lost 11"]),
        (lambda came: [*came, SENT[4]], ["repeated 4"]),
        (lambda came: swapped(came, "4", "7"), ["out of order 4"]),
        (lambda came: [*came, {"body": "4", "key": "k0"}], ["never sent 4 with the key k0"]),
    ],
    ids=["loss", "loss of the last", "repeat", "reordering", "wrong key"],
)
def test_a_planted_fault_is_caught(received, plant, found):
    assert_exact(received, SENT)
    assert faults(plant(received), SENT) == found
    with pytest.raises(AssertionError, match=found[0]):
        assert_exact(plant(received), SENT)


def test_different_keys_may_overtake_each_other(received):
    assert_exact(sorted(received, key=lambda message: message["key"], reverse=True), SENT)
