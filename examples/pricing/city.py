#!/usr/bin/env python3
"""Prints made-up events in San Francisco for `fabriq push --jsonl`: those of the last ten minutes, then live ones."""

import itertools
import json
import random
import sys
import time
from datetime import datetime, timezone

PAST_SECONDS = 600
# How many there are, and how many of them are heard from in a second.
CROWDS = {"drivers": (300, 4), "requests": (5000, 6)}


def main(people, rate):
    for second in itertools.count(int(time.time()) - PAST_SECONDS):
        time.sleep(max(0, second - time.time()))
        for person in map(str, random.sample(range(people), rate)):
            place = {"lon": random.uniform(-122.45, -122.40), "lat": random.uniform(37.75, 37.79)}
            event = {"id": person, **place, "time": datetime.fromtimestamp(second, timezone.utc).isoformat()}
            print(json.dumps({"key": person, "body": event}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in CROWDS:
        sys.exit("usage: city.py drivers | requests")
    main(*CROWDS[sys.argv[1]])
