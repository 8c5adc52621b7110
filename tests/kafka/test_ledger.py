"""The checker of the fault tests catches what is planted."""

import pytest

from ledger import faults


def log(numbers):
    return [(0, offset, str(number)) for offset, number in enumerate(numbers)]


GOOD = log(range(4))


def test_a_good_history_passes_though_the_group_reads_some_twice():
    assert faults(4, GOOD, GOOD, GOOD[:3] + GOOD[1:]) == {}


@pytest.mark.parametrize(
    ("numbers", "fault"),
    [
        ([0, 1, 3], "lost"),
        ([0, 1, 2], "lost"),
        ([0, 1, 1, 2, 3], "stored twice"),
        ([0, 2, 1, 3], "out of order"),
        ([0, 1, 2, 3, 4], "never sent"),
    ],
)
def test_a_wrong_log_is_caught_though_all_agree_on_it(numbers, fault):
    assert list(faults(4, log(numbers), log(numbers), log(numbers))) == [fault]


@pytest.mark.parametrize(
    ("consumed", "fault"),
    [
        (GOOD[:3], "missed by the group"),
        (GOOD[:1] + GOOD[2:], "missed by the group"),
        ([GOOD[at] for at in (0, 2, 1, 3)], "consumed ahead of its turn"),
        (log([0, 1, 2, 9]), "consumed but not stored"),
    ],
)
def test_a_wrong_group_is_caught(consumed, fault):
    assert fault in faults(4, GOOD, GOOD, consumed)


def test_a_wrong_confirmation_is_caught():
    assert list(faults(4, log([1, 0, 2, 3]), GOOD, GOOD)) == ["not where it was confirmed"]
    assert list(faults(4, GOOD[:3], GOOD, GOOD)) == ["not confirmed"]
