"""The rules of docs/pricing.md, applied to all events in one go, and the comparison with what a consumer got."""

from collections import defaultdict
from datetime import datetime, timezone
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

COUNT_MAX = 1500


class Event(NamedTuple):
    kind: str
    id: str
    lon: float
    lat: float
    second: float


def geohash(lon, lat):
    ranges, bits = [[-180.0, 180.0], [-90.0, 90.0]], ""
    for degrees, bounds in list(zip((lon, lat), ranges, strict=True)) * 15:
        middle = sum(bounds) / 2
        bounds[degrees < middle] = middle
        bits += "01"[degrees >= middle]
    return "".join("0123456789bcdefghjkmnpqrstuvwxyz"[int(bits[at : at + 5], 2)] for at in range(0, 30, 5))


def minute_of(second):
    return datetime.fromtimestamp(second, timezone.utc).strftime("%Y-%m-%dT%H:%M:00Z")


def prices_of(events):
    seen = defaultdict(lambda: {"drivers": set(), "requests": set()})
    for event in events:
        seen[geohash(event.lon, event.lat), minute_of(event.second)][event.kind].add(event.id)
    prices = []
    for (cell, minute), ids in seen.items():
        supply, demand = (min(len(ids[kind]), COUNT_MAX) for kind in ("drivers", "requests"))
        ratio = (Decimal(demand) / max(supply, 1)).quantize(Decimal("0.1"), ROUND_HALF_UP)
        multiplier = float(min(max(ratio, 1), 3))
        prices.append({"cell": cell, "minute": minute, "supply": supply, "demand": demand, "multiplier": multiplier})
    return prices


def standing(prices):
    """What a consumer keeps: for each cell and minute, the price that counts the most."""
    rising = sorted(prices, key=lambda price: price["supply"] + price["demand"])
    return {(price["cell"], price["minute"]): price for price in rising}


def differences(delivered, expected):
    """For each cell and minute that is wrong, missing or unexpected: what stands, and what should."""
    have, want = standing(delivered), standing(expected)
    return {place: (have.get(place), want.get(place)) for place in have | want if have.get(place) != want.get(place)}
