"""Checks that numbered messages came once each, and in the order of their keys."""

import collections


def numbered(numbers, keys, suffix=""):
    """The messages that a driver pushes for these numbers."""
    return [{"body": f"{number}{suffix}", "key": f"k{number % keys}"} for number in numbers]


def faults(received, sent):
    """What is wrong with the messages received. Messages with no key may come in any order."""
    came = [(message.get("key") or None, message["body"]) for message in received]
    places = {(message.get("key"), message["body"]): place for place, message in enumerate(sent)}
    times = collections.Counter(came)
    found = [f"lost {body}" for key, body in places if (key, body) not in times]
    found += [f"repeated {body}" for (_, body), count in times.items() if count > 1]
    found += [f"never sent {body} with the key {key}" for key, body in times if (key, body) not in places]
    latest = {}
    for key, body in times:
        if key and (key, body) in places:
            if places[key, body] < latest.get(key, -1):
                found.append(f"out of order {body}")
            latest[key] = max(places[key, body], latest.get(key, -1))
    return found


def assert_exact(received, sent):
    found = faults(received, sent)
    assert not found, f"{len(found)} faults among {len(sent)} messages: {found[:20]}"
