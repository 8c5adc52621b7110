"""The requests that are not about single messages."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import TypedDict
from urllib.parse import quote, urlencode

from ._cluster import Effect, Request
from ._errors import Error
from ._values import Duration

_EFFECTS = {
    "GET": Effect.NONE,
    "PUT": Effect.REPEATABLE,
    "PATCH": Effect.REPEATABLE,
    "DELETE": Effect.REPEATABLE,
    "POST": Effect.ONCE,
}


class Settings(TypedDict, total=False):
    """A queue's settings. None lifts a limit, or removes the webhook. A span may also be text, such as "30s"."""

    lease: Duration | str
    max_attempts: int | None
    dead_letter: str | None
    dead_letter_expired: bool
    max_messages: int | None
    max_bytes: int | None
    delay: Duration | str
    dedup_window: Duration | str
    retention: Duration | str | None
    backoff: Duration | str
    max_backoff: Duration | str
    retry_at_once: bool
    rate: str | None
    max_leased: int | None
    webhook: str | None
    paused: bool


class TopicSettings(TypedDict, total=False):
    """With any of these, a topic keeps what is pushed to it. None lifts a limit. Text such as "7d" will do too."""

    retention: Duration | str | None
    max_bytes: int | str | None
    partitions: int


def encode_topic(settings: TopicSettings) -> dict[str, object]:
    no_limit = {"retention": "forever", "max_bytes": 0}
    return {name: no_limit.get(name) if value is None else value for name, value in settings.items()}


def request(
    method: str, path: str, body: object = None, query: Mapping[str, object] | None = None, effect: Effect | None = None
) -> Request:
    """Parameters that are None are left out."""
    if method not in _EFFECTS:
        raise Error("invalid", f"the method must be one of {', '.join(_EFFECTS)}")
    if not re.fullmatch(r"[!\"$-~]+", path) or {".", ".."} & set(path.partition("?")[0].split("/")):
        raise Error("invalid", "a path must be printable ASCII with no spaces, `#` or `..`")
    parameters = {name: _parameter(value) for name, value in (query or {}).items() if value is not None}
    try:
        if parameters:
            path += ("&" if "?" in path else "?") + urlencode(parameters, quote_via=quote)
        text = "" if body is None else json.dumps(body, default=_plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Error("invalid", f"the request cannot be encoded: {error}") from None
    return Request(method, path, text.encode(), effect or _EFFECTS[method])


def segment(text: str) -> str:
    """Any text as one part of a path."""
    if not text:
        raise Error("invalid", "a name is empty")
    return quote(text, safe="", errors="replace")


def group_path(group: str) -> str:
    return f"groups/{segment(group).replace('.', '%2E')}"


def _parameter(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _plain(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise TypeError(f"a {type(value).__name__} is not JSON")
