"""Pushing, with or without waiting for each message."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from . import _tracing, _values
from ._cluster import Json
from ._errors import Error, closed
from ._lane import Item, Lane, Sequence
from ._message import Attributes, Body, encode, unpack
from ._pending import Pacer, Pending, blocking
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack


def push_lane(session: Session, queue: str) -> Lane:
    return session.open_engine().lane(f"queues/{_values.name(queue)}/messages", needs_idempotency_key=True)


def submit(lane: Lane, queue: str, body: Body, attributes: Attributes, sequence: Sequence | None) -> Pending[str]:
    data, attributes = unpack(body, attributes)
    spans = _tracing.spans()
    if spans is None:
        return _add(lane, encode(data, attributes, _tracing.current.get()), attributes, sequence)
    span, trace = spans.send(queue, _tracing.read_trace(attributes.get("headers") or {}))
    try:
        pushed = _add(lane, encode(data, attributes, trace or _tracing.current.get()), attributes, sequence)
    except Error as error:
        pushed = Pending()
        pushed._resolve(error)
        spans.end_send(span, pushed)
        raise
    pushed._then(lambda: spans.end_send(span, pushed))
    return pushed


def _add(lane: Lane, members: str, attributes: Attributes, sequence: Sequence | None) -> Pending[str]:
    key = attributes.get("key") or attributes.get("dedup_id")
    item = Item('{"messages":', f"{{{members}}}", _read_id, key, sequence)
    lane.add(item)
    return item


def _read_id(result: Json) -> str:
    return str(result["id"])


class BaseProducer:
    def __init__(self, session: Session, queue: str) -> None:
        self._session = session
        self._queue = queue
        self._pacer = Pacer(session.wait)
        self._bind()

    @property
    def confirmed(self) -> int:
        """How many of its messages have been confirmed."""
        return self._sequence.confirmed

    def _bind(self) -> None:
        self._engine = self._session.engine
        self._lane = push_lane(self._session, self._queue)
        self._sequence = Sequence()

    def _follow_engine(self) -> None:
        """After a fork, what was under way is the parent's."""
        if self._engine is not self._session.engine:
            self._bind()


class AsyncProducer(BaseProducer):
    """Pushes to one queue or topic without waiting for each message. Leaving its `async with` flushes it."""

    async def send(self, body: Body, **attributes: Unpack[Attributes]) -> Pending[str]:
        """Queues a message, and waits only while the buffer is full. Messages with one key keep their order.

        An error means that this message was not queued, for its own fault or because an earlier one has failed.
        Then `flush` tells of that one, and lets the producer go on.
        """
        self._follow_engine()
        if self._engine.is_closed:
            raise closed()
        pushed = submit(self._lane, self._queue, body, attributes, self._sequence)
        if backlog := self._lane.backlog():
            await self._session.wait(backlog)
        await self._pacer.give_way()
        return pushed

    async def flush(self) -> None:
        """Waits for all that was sent, and raises if any of it failed since the last flush."""
        self._follow_engine()
        for item in self._sequence.unconfirmed.copy():
            await self._session.wait(item)
        error, self._sequence.error = self._sequence.error, None
        if error:
            raise copy.copy(error)

    async def __aenter__(self) -> AsyncProducer:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A failed `send` says only that it was not sent. The flush says whether an earlier one may have been.
        if kind is None or issubclass(kind, Error):
            await AsyncProducer.flush(self)


class Producer(BaseProducer):
    """Pushes to one queue or topic without waiting for each message. Leaving its `with` flushes it."""

    send = blocking(AsyncProducer.send)
    flush = blocking(AsyncProducer.flush)
    __exit__ = blocking(AsyncProducer.__aexit__)

    def __enter__(self) -> Producer:
        return self
