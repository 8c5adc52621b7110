"""What a leased message holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime

from . import _tracing, _values
from ._leases import Lease
from ._message import HeaderValue, read_header
from ._rows import Change, read_change


@dataclass(frozen=True)
class Origin:
    """Where a dead letter comes from, and how it died."""

    queue: str
    attempts: int
    error: str


class Task:
    """A leased message, as a worker's handler gets it."""

    __slots__ = ("_lease", "_message", "_trace")

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._message = lease.message
        self._trace = _tracing.read_trace(lease.message["headers"])

    @property
    def queue(self) -> str:
        return self._lease.queue

    @property
    def id(self) -> str:
        """The same in every delivery of the message."""
        return str(self._message["id"])

    @property
    def body(self) -> bytes:
        return _values.read_bytes(self._message, "body")

    @property
    def text(self) -> str:
        """The body as UTF-8. It raises `UnicodeDecodeError` if the body is not that."""
        return self.body.decode()

    @property
    def key(self) -> str | None:
        return self._message.get("key")

    @property
    def headers(self) -> dict[str, HeaderValue]:
        """A value is bytes if it is not UTF-8, and a list if its name is repeated."""
        return {name: read_header(value) for name, value in self._message["headers"].items()}

    @property
    def attempt(self) -> int:
        """It counts from 1."""
        return int(self._message["attempt"])

    @property
    def priority(self) -> int:
        return int(self._message["priority"])

    @property
    def tenant(self) -> str | None:
        return self._message.get("tenant")

    @property
    def origin(self) -> Origin | None:
        origin = self._message.get("origin")
        return Origin(origin["queue"], origin["attempts"], origin["error"]) if origin else None

    @property
    def stored_at(self) -> datetime:
        return _values.read_time(self._message["stored_at"])

    @property
    def lease(self) -> int:
        """A fencing token, which rises with each delivery of the message."""
        return int(self._message["lease"])

    @property
    def progress(self) -> int:
        """That of the last part which was pushed for this message, or 0."""
        return int(self._message["progress"])

    @property
    def change(self) -> Change | None:
        """On a table's change queue, the write."""
        change = self._message.get("change")
        return read_change(change) if change else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.queue}, attempt {self.attempt}>"


def is_traced(task: Task) -> bool:
    return bool(task._trace or _tracing.spans())


@contextmanager
def processing(task: Task) -> Iterator[None]:
    spans = _tracing.spans()
    with spans.process(task.queue, task.id, task._trace) if spans else nullcontext(task._trace) as trace:
        task._trace = trace
        token = _tracing.current.set(trace)
        try:
            yield
        finally:
            _tracing.current.reset(token)
