"""Messages on their way in."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict

from . import _values
from ._errors import Error
from ._values import Data, Duration

if TYPE_CHECKING:
    from typing_extensions import Unpack

BODY_BYTES_MAX = 1 << 20
HEADERS_MAX = 64
HEADER_BYTES_MAX = (1 << 20) + (8 << 10)
OUTPUTS_MAX = 1000
OUTPUTS_JSON_MAX = 7 << 20  # The node applies the exact limit. This keeps a request within its own.

HeaderValue = str | bytes | list[bytes]
Headers = Mapping[str, Data | Sequence[Data]]
"""A sequence repeats its name."""


class Attributes(TypedDict, total=False):
    """What a message may have beside its body. None is the same as leaving one out."""

    key: str | None
    headers: Headers | None
    delay: Duration | None
    at: datetime | None
    dedup_id: str | None
    priority: int | None
    tenant: str | None


class Message:
    """A body with attributes, for where there is no room for keywords: `("bills", Message("42", key="k"))`."""

    __slots__ = ("attributes", "body")

    def __init__(self, body: Data, **attributes: Unpack[Attributes]) -> None:
        self.body = body
        self.attributes = attributes

    def __repr__(self) -> str:
        return f"Message({self.body!r:.60}, **{self.attributes!r})"


Body = Data | Message
Outputs = Iterable[tuple[str, Body]]
"""Each message with its queue or topic."""


def unpack(body: Body, attributes: Attributes) -> tuple[Data, Attributes]:
    return (body.body, body.attributes | attributes) if isinstance(body, Message) else (body, attributes)


def encode(body: Data, attributes: Attributes, trace: Headers | None) -> str:
    """A checked message's JSON members. It takes the `trace` headers unless it has its own, or no room."""
    members = _values.bytes_member("body", _values.data("the message body", body, BODY_BYTES_MAX))
    if not attributes and not trace:
        return members
    if unknown := attributes.keys() - Attributes.__optional_keys__:
        raise Error("invalid", f"a message has no attribute {min(unknown)!r}")
    rest: dict[str, object] = {}
    labels = {"key": attributes.get("key"), "dedup_id": attributes.get("dedup_id"), "tenant": attributes.get("tenant")}
    for member, label in labels.items():
        if label is not None:
            rest[member] = _values.label(f"the {member}", label)
    if (priority := attributes.get("priority")) is not None:
        rest["priority"] = _values.integer("the priority", priority, high=255)
    if (delay := _delay(attributes)) is not None:
        rest["delay"] = _values.seconds("the delay", delay)
    if headers := encode_headers(attributes.get("headers") or {}, trace):
        rest["headers"] = headers
    return f"{members},{json.dumps(rest)[1:-1]}" if rest else members


def encode_outputs(outputs: Outputs, trace: Headers | None) -> str:
    """The elements of a JSON array."""
    items = [f'{{"to":"{_values.name(to)}",{encode(*unpack(body, {}), trace)}}}' for to, body in outputs]
    _values.check_size("the list of outputs", len(items), OUTPUTS_MAX, "messages")
    text = ",".join(items)
    _values.check_size("the JSON of the outputs", len(text), OUTPUTS_JSON_MAX)
    return text


def _delay(attributes: Attributes) -> Duration | None:
    """A time becomes a delay here, so that each try of the push carries the same message."""
    delay, at = attributes.get("delay"), attributes.get("at")
    if at is None:
        return delay
    if delay is not None:
        raise Error("invalid", "a message takes `delay` or `at`, but not both")
    return max(_values.moment("`at`", at).timestamp() - time.time(), 0)


def encode_headers(headers: Headers, trace: Headers | None = None) -> dict[str, object]:
    if trace and "traceparent" not in headers:
        try:
            return encode_headers({**trace, **headers})
        except Error:
            pass
    encoded: dict[str, object] = {}
    count = size = 0
    for name, given in headers.items():
        values: Sequence[Any] = given if isinstance(given, (list, tuple)) else [given]
        raw = [_values.data("a header's value", value, HEADER_BYTES_MAX) for value in values]
        count += len(raw)
        size += len(_values.label("a header name", name).encode()) * len(raw) + sum(map(len, raw))
        if len(raw) == 1:
            encoded[name] = raw[0].decode() if _values.as_text(raw[0]) else {"base64": _values.as_base64(raw[0])}
        elif raw:
            encoded[name] = {"base64": [_values.as_base64(value) for value in raw]}
    _values.check_size("the list of headers", count, HEADERS_MAX, "headers")
    _values.check_size("the list of headers", size, HEADER_BYTES_MAX)
    return encoded


def read_header(value: str | dict[str, Any]) -> HeaderValue:
    if isinstance(value, str):
        return value
    encoded = value["base64"]
    return base64.b64decode(encoded) if isinstance(encoded, str) else [base64.b64decode(each) for each in encoded]
