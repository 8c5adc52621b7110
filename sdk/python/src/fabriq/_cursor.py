"""Where a reader stands in a topic. The nodes keep none of that, so any read can be repeated at any node."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

from . import _values
from ._cluster import Effect, Json, Request, new_key
from ._engine import Engine
from ._errors import Error
from ._pending import Pending, Wait, outcome, suspend
from ._poller import POLL_WAIT_MAX
from ._requests import group_path, request
from ._runtime import Job
from ._values import Duration, Position

ABSENCE_MAX = 3600
RECORDS_MAX = 10_000

# A read that stops before the earliest record gives only positions.
_NO_RECORDS = {"to": "earliest"}

Offsets = dict[int, int]


class ReadOptions(TypedDict, total=False):
    """None is the same as leaving one out."""

    from_: Position | None
    to: Position | None
    offsets: Mapping[int, int] | None
    partitions: Iterable[int] | None
    key: str | None
    group: str | None
    absence: Duration | None
    max: int | None


class Cursor:
    """One caller at a time may read. Any thread may close it."""

    def __init__(self, engine: Engine, topic: str, options: ReadOptions) -> None:
        self.topic = _values.name(topic)
        self.positions: Offsets = dict(options.get("offsets") or {})
        self.is_at_end = False
        self.is_closed = False
        self._engine = engine
        self._terms = _terms(options)
        self._group = options.get("group")
        self._from = _values.position("`from_`", options.get("from_") or "earliest")
        self._to = None if (to := options.get("to")) is None else _values.position("`to`", to)
        self._ends: Offsets | None = None
        self._next = self.positions
        """The positions of the next request."""
        self._reading: Job[Any] | None = None
        self._leaving: Pending[None] | None = None

    async def open(self, wait: Wait) -> None:
        """Fixes where it begins and ends, since `latest` would be another point in each request."""
        self._engine.on_close.add(self.close)
        given = self._next
        try:
            if self._to is not None:
                only = {"partitions": self._terms.get("partitions")}
                self._ends = _offsets(await self._ask(wait, only | _NO_RECORDS | {"from": self._to}))
            opening = self._terms | _NO_RECORDS | {"from": self._from, "positions": _places(given)}
            self._advance(await self._ask(wait, opening), is_probe=True)
        except BaseException as error:
            self.close()
            # A group that has been overtaken can be reset only once this reader has left.
            if self._leaving and isinstance(error, Error) and error.kind != "unavailable":
                await wait(self._leaving)
            raise
        if self._from == "earliest":
            self._next = given  # Retention may move that point before the first read.

    async def read(self, wait: Wait, until: float) -> list[Json]:
        while not (self.is_at_end or self.is_closed):
            body = self._terms | {"positions": _places(self._next)}
            is_probe = False
            if self._group is not None:
                # It may yet be given a partition in which the group has no offset.
                body |= {"from": self._from, "to": self._to}
                # Only the group knows whether it owes this reader more partitions.
                if is_probe := self._ends is not None and not self._unfinished():
                    body |= _NO_RECORDS
            elif self._ends is not None:
                body["partitions"] = self._unfinished()
            try:
                answer = await self._ask(wait, body, round(min(max(until - time.monotonic(), 0), POLL_WAIT_MAX), 3))
            except Error:
                if self.is_closed:
                    break
                raise
            if (records := self._advance(answer, is_probe)) or time.monotonic() >= until:
                return records
        return []

    def commit(self, offsets: Offsets) -> Request:
        if self._group is None:
            raise Error("invalid", "only a reader in a group can commit")
        return self._tell(self._group, "commit", {"positions": _places(offsets)})

    def close(self) -> None:
        """Takes no lock but the runtime's, so that a finalizer may call it."""
        if self.is_closed:
            return
        self.is_closed = True
        self._engine.on_close.discard(self.close)
        if reading := self._reading:
            self._engine.runtime.cancel(reading)
        if self._group is not None:
            with suppress(Error):  # The engine has ended, or is a parent's.
                self._leaving = self._engine.runtime.spawn(self._leave(self._group))

    async def wait_closed(self, wait: Wait) -> None:
        if self._leaving:
            await outcome(self._leaving, wait)

    async def _leave(self, group: str) -> None:
        if self._reading:
            await suspend(self._reading)
        await self._engine.cluster.call(self._tell(group, "leave", {}))

    def _tell(self, group: str, verb: str, members: Json) -> Request:
        body = {"topic": self.topic, "reader": self._terms["reader"], **members}
        return request("POST", f"{group_path(group)}/{verb}", body, effect=Effect.REPEATABLE)

    async def _ask(self, wait: Wait, members: Json, seconds: float = 0) -> Json:
        body = {name: value for name, value in members.items() if value is not None} | {"wait": seconds}
        read = replace(request("POST", f"topics/{self.topic}/read", body, effect=Effect.NONE), wait=seconds)
        runtime = self._engine.runtime
        job = self._reading = runtime.spawn(self._engine.cluster.call(read))
        try:
            if self.is_closed:
                runtime.cancel(job)
            return dict(await outcome(job, wait))
        finally:
            self._reading = None
            # A read that was left at a node would go on telling the group that this reader has finished.
            if not job.done():
                runtime.cancel(job)

    def _advance(self, answer: Json, is_probe: bool) -> list[Json]:
        """Moves past an answer's records, and gives those that are before the end."""
        records: list[Json] = answer["records"]
        reached = _offsets(answer)
        if (ends := self._ends) is not None:
            records = [record for record in records if record["offset"] < ends.get(record["partition"], 0)]
            if not is_probe:
                for partition, offset in reached.items():
                    reached[partition] = min(offset, max(ends.get(partition, 0), self.positions.get(partition, 0)))
        self.positions = self._next = self.positions | reached if self._group is None else reached
        has_all = self._group is None or (is_probe and answer["is_at_end"])
        self.is_at_end = ends is not None and has_all and not self._unfinished()
        return records

    def _unfinished(self) -> list[int]:
        ends = self._ends or {}
        return [partition for partition, offset in self.positions.items() if offset < ends.get(partition, 0)]


def _terms(options: ReadOptions) -> Json:
    """What is the same in each request."""
    if unknown := options.keys() - ReadOptions.__optional_keys__:
        raise Error("invalid", f"a reader has no option {min(unknown)!r}")
    terms: Json = {}
    if (partitions := options.get("partitions")) is not None:
        terms["partitions"] = list(partitions)
    if (key := options.get("key")) is not None:
        terms["key"] = _values.label("the key", key)
    if (count := options.get("max")) is not None:
        terms["max"] = _values.integer("`max`", count, 1, RECORDS_MAX)
    if (group := options.get("group")) is not None:
        if options.get("offsets"):
            raise Error("invalid", "a group begins at its own offsets; reset it to move them")
        terms |= {"group": _values.label("the group's name", group), "reader": new_key()}
    if (absence := options.get("absence")) is not None:
        terms["absence"] = _values.seconds("the absence", absence, 0.001, ABSENCE_MAX)
    return terms


def _places(offsets: Offsets) -> list[Json]:
    return [{"partition": partition, "offset": offset} for partition, offset in offsets.items()]


def _offsets(answer: Json) -> Offsets:
    return {place["partition"]: place["offset"] for place in answer["positions"]}
