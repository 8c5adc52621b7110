"""Checks what became of a stream: the numbers from 0 on, which one idempotent producer has sent."""

from collections import Counter, defaultdict
from itertools import pairwise


def triple(record):
    return record["partition"], record["offset"], record["value"]


def faults(sent, confirmed, stored, consumed):
    """What is wrong, with examples. `sent` is a count, and the others are lists of a partition, an offset and a value.

    A confirmation may lack its value. A group may get a record again, but never one ahead of its turn.
    """
    found, log = defaultdict(list), {(partition, offset): value for partition, offset, value in stored}
    copies = Counter(log.values())
    found["lost"] = [number for number in range(sent) if str(number) not in copies]
    found["stored twice"] = [value for value, count in copies.items() if count > 1]
    found["never sent"] = [value for value in copies if int(value) >= sent]
    for (before, earlier), (after, later) in pairwise(sorted(log.items())):
        if before[0] == after[0] and int(earlier) > int(later):
            found["out of order"].append(after)

    places = {(partition, offset) for partition, offset, _ in confirmed}
    found["not confirmed"] = sorted(log.keys() - places)
    for partition, offset, value in confirmed:
        if (partition, offset) not in log or value not in (None, log[partition, offset]):
            found["not where it was confirmed"].append((partition, offset, value))

    reached = Counter()
    for partition, offset, value in consumed:
        if log.get((partition, offset)) != value:
            found["consumed but not stored"].append((partition, offset, value))
        if offset > reached[partition]:
            found["consumed ahead of its turn"].append((partition, offset))
        reached[partition] = max(reached[partition], offset + 1)
    found["missed by the group"] = sorted(log.keys() - {(partition, offset) for partition, offset, _ in consumed})
    return {fault: examples[:5] for fault, examples in found.items() if examples}
