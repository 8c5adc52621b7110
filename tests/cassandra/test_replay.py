"""The replay that judges the other tests catches planted faults."""

import pytest

from mirror import content, replay


def at(x):
    return x and {"geometry": {"coordinates": [x, 0]}, "state": "clean", "properties": {}}


def history(*steps):
    return [{"id": "a", "old": at(old), "new": at(new)} for old, new in steps]


def test_a_sound_history_gives_the_last_content():
    assert replay(history((None, 1), (1, None), (None, 2), (2, 3))) == {"a": content(at(3))}
    assert replay(history((None, 1), (1, None))) == {}


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([(None, 1), (None, 1)], "missing or repeated"),
        ([(None, 1), (2, 3)], "missing or repeated"),
        ([(None, 1), (1, None), (1, None)], "missing or repeated"),
        ([(None, 1), (1, 1)], "nothing changed"),
    ],
)
def test_a_planted_fault_is_caught(steps, fault):
    with pytest.raises(AssertionError, match=fault):
        replay(history(*steps))
