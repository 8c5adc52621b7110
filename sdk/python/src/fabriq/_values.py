"""Checking the program's values against the protocol's limits, and turning them to and from JSON.

A node refuses a whole request for one bad item, so each item is checked before it joins other callers' items.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from json.encoder import encode_basestring_ascii as quote
from typing import Any, Literal

from ._errors import Error

Data = str | bytes | bytearray | memoryview
Duration = float | timedelta
"""A number is in seconds."""
Position = Literal["earliest", "latest"] | datetime
"""A point in each partition of a topic: its oldest record, its end, or its first record of this time or later."""

DAY = 86_400
DELAY_MAX = 366 * DAY
LABEL_BYTES_MAX = 512
U64_MAX = 2**64 - 1

_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}")


def name(text: str) -> str:
    """The name of a queue, a topic or a table, which is safe in a path and in JSON."""
    if not (isinstance(text, str) and _NAME.fullmatch(text)):
        rule = "use 1 to 128 ASCII letters, digits, `-`, `_` and `.`, not starting with `.`"
        raise Error("invalid", f"{text!r:.40} is not a valid name: {rule}")
    return text


def check_size(what: str, size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        raise Error("too_large", f"{what} has {size} {unit}, and the limit is {limit}")


def data(what: str, value: Data, limit: int) -> bytes:
    if isinstance(value, str):
        try:
            value = value.encode()
        except UnicodeEncodeError:
            raise Error("invalid", f"{what} is not valid Unicode") from None
    elif isinstance(value, (bytearray, memoryview)):
        value = bytes(value)
    elif not isinstance(value, bytes):
        raise Error("invalid", f"{what} must be str or bytes, not {type(value).__name__}")
    check_size(what, len(value), limit)
    return value


def label(what: str, text: str) -> str:
    if not (isinstance(text, str) and data(what, text, LABEL_BYTES_MAX)):
        raise Error("invalid", f"{what} must be a str that is not empty")
    return text


def integer(what: str, number: int, low: int = 0, high: int = U64_MAX) -> int:
    if not (isinstance(number, int) and low <= number <= high):
        raise Error("invalid", f"{what} must be an int from {low} to {high}")
    return int(number)


def seconds(what: str, duration: Duration, low: float = 0, high: float = DELAY_MAX) -> float:
    number = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(number, (int, float)) and low <= number <= high):
        raise Error("invalid", f"{what} must be from {low} to {high} seconds")
    return round(float(number), 6)


def moment(what: str, time: datetime) -> datetime:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise Error("invalid", f"{what} must be a datetime with a time zone")
    return time.astimezone(timezone.utc)


def position(what: str, point: Position) -> str:
    if isinstance(point, datetime):
        return moment(what, point).isoformat()
    if point not in ("earliest", "latest"):
        raise Error("invalid", f'{what} must be "earliest", "latest" or a datetime')
    return point


def as_text(raw: bytes) -> str | None:
    """The JSON string of these bytes, unless they are not UTF-8, or base64 is much shorter."""
    try:
        text = quote(raw.decode())
    except UnicodeDecodeError:
        return None
    return text if len(text) <= len(raw) * 3 // 2 + 16 else None


def as_base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def bytes_member(member: str, raw: bytes) -> str:
    text = as_text(raw)
    return f'"{member}":{text}' if text else f'"{member}_base64":"{as_base64(raw)}"'


def read_bytes(source: Mapping[str, Any], member: str) -> bytes:
    encoded = source.get(member + "_base64")
    raw: bytes = source[member].encode() if encoded is None else base64.b64decode(encoded)
    return raw


def read_time(text: str) -> datetime:
    """Reads a time in UTC. Before Python 3.11, `fromisoformat` takes no `Z`, and only some fractions."""
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}+00:00")
