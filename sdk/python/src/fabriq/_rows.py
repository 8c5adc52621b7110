"""What tables hold, and the writes to them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypedDict

from . import _values
from ._cluster import Json
from ._errors import Error
from ._values import Data, Duration

VALUE_BYTES_MAX = 64 << 10
WATCH_BYTES_MAX = 3 << 20
TTL_MAX = 3660 * _values.DAY
EVERYWHERE = ((0, _values.U64_MAX),)

Ranges = Iterable[tuple[int, int]]
"""Ranges of the index, which include both ends."""


class WriteOptions(TypedDict, total=False):
    """None is the same as leaving one out."""

    index: int | None
    if_version: int | None
    time: int | None
    at: datetime | None
    ttl: Duration | None
    keep_expiry: bool | None


@dataclass(frozen=True)
class Written:
    """What became of a write. `version` is the new one if it is done, and the row's own in a conflict."""

    outcome: Literal["done", "conflict", "outdated", "ahead"]
    version: int | None


@dataclass(frozen=True)
class Row:
    key: str
    value: bytes
    version: int
    stamp: int
    index: int | None
    time: int | None
    expires_at: datetime | None


@dataclass(frozen=True)
class Page:
    """It may be short or empty before the end. `next` is the next page's cursor, or None after the last."""

    rows: list[Row]
    next: str | None


@dataclass(frozen=True)
class Change:
    """A write to a table that has a watch."""

    cause: Literal["written", "deleted", "expired", "restamped"]
    version: int
    stamp: int
    old: Row | None
    new: Row | None


@dataclass(frozen=True)
class Watch:
    """A watch to add. The cluster stores its `definition` without reading it."""

    name: str
    definition: Data
    ranges: Sequence[tuple[int, int]] = EVERYWHERE
    target: str | None = None


def encode_write(key: str, value: Data | None, options: WriteOptions) -> str:
    if unknown := options.keys() - WriteOptions.__optional_keys__:
        raise Error("invalid", f"a write has no option {min(unknown)!r}")
    for pair in (("time", "at"), ("ttl", "keep_expiry")):
        if all(map(options.get, pair)):
            raise Error("invalid", "a write takes `{}` or `{}`, but not both".format(*pair))
    members: Json = {"key": _values.label("the row's key", key)}
    for member, number in (("index", options.get("index")), ("time", options.get("time"))):
        if number is not None:
            members[member] = str(_values.integer(f"`{member}`", number))
    if (version := options.get("if_version")) is not None:
        members["if_version"] = _values.integer("`if_version`", version)
    if (at := options.get("at")) is not None:
        members["at"] = _values.moment("`at`", at).isoformat().replace("+00:00", "Z")
    if (ttl := options.get("ttl")) is not None:
        members["ttl"] = _values.seconds("`ttl`", ttl, 0.000001, TTL_MAX)
    if options.get("keep_expiry"):
        members["keep_expiry"] = True
    if value is None:
        return json.dumps(members | {"delete": True})
    contents = _values.bytes_member("value", _values.data("the row's value", value, VALUE_BYTES_MAX))
    return f"{{{contents},{json.dumps(members)[1:]}"


def encode_ranges(ranges: Ranges) -> list[list[str]]:
    return [[str(_values.integer("the end of a range", end)) for end in ends] for ends in ranges]


def encode_watch(watch: Watch) -> Json:
    definition = _values.data("the watch's definition", watch.definition, WATCH_BYTES_MAX)
    members = {
        "name": watch.name,
        "definition_base64": _values.as_base64(definition),
        "ranges": encode_ranges(watch.ranges),
    }
    return members if watch.target is None else members | {"target": watch.target}


def read_written(result: Json) -> Written:
    return Written(result["outcome"], result.get("version"))


def read_row(row: Json) -> Row:
    index, time, expires_at = row.get("index"), row.get("time"), row.get("expires_at")
    return Row(
        key=row["key"],
        value=_values.read_bytes(row, "value"),
        version=row["version"],
        stamp=row["stamp"],
        index=None if index is None else int(index),
        time=None if time is None else int(time),
        expires_at=None if expires_at is None else _values.read_time(expires_at),
    )


def read_change(change: Json) -> Change:
    old, new = (read_row(row) if row else None for row in (change.get("old"), change.get("new")))
    return Change(change["cause"], change["version"], change["stamp"], old, new)
