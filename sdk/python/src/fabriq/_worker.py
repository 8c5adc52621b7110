"""The worker loop: runs a handler for each message, and settles the message by its result."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, Protocol

from . import _values
from ._errors import Error
from ._fetcher import Fetcher
from ._ledger import Ledger, WorkReport
from ._message import Body, Outputs
from ._pending import Pacer, Pending
from ._session import Session, log
from ._signals import on_stop_signal
from ._task import Task, is_traced, processing
from ._values import Duration

TASK_TIMEOUT = 3600.0
GRACE = 20.0
CONCURRENCY_MAX = 100_000
LOOK_AHEAD = 0.008
"""A worker takes ahead only what it expects to start within this time."""
AHEAD_PER_SLOT_MAX = 256
AHEAD_MAX = 1000
STALL = 0.05
"""Nothing is taken ahead of tasks this long, and what was goes back when no task has started for this long."""
TICK = 0.05

Returned = Iterable[tuple[str, Body] | None] | None
"""What a handler may return. None is no output."""


class Stop(Protocol):
    """Such as a `threading.Event` or an `asyncio.Event`."""

    def is_set(self) -> bool: ...


class Slot:
    """A thread or an asyncio task that runs one task after another."""

    cancel: Callable[[], object]

    def __init__(self) -> None:
        self.task: Task | None = None
        self.started_at = 0.0


class Limits:
    def __init__(self, concurrency: int, timeout: Duration, grace: Duration) -> None:
        self.concurrency = _values.integer("the concurrency", concurrency, 1, CONCURRENCY_MAX)
        self.timeout = _values.seconds("the timeout", timeout, 0.001, math.inf)
        self.grace = _values.seconds("the grace period", grace, 0, math.inf)


class Worker:
    """`start` runs a slot's coroutine beside the caller, and gives a function that cancels it if that can be done."""

    def __init__(
        self,
        session: Session,
        queue: str,
        lease: Duration | None,
        handler: Callable[[Task], Awaitable[Returned]],
        start: Callable[[Coroutine[Any, Any, None]], Callable[[], object]],
        limits: Limits,
        stop: Stop | None,
    ) -> None:
        self._limits = limits
        self._wait = session.wait
        self._handler = handler
        self._start = start
        self._stop = stop
        self._signals = 0
        self._stopping: Pending[None] = Pending()
        self._lock = threading.Lock()
        self._slots: set[Slot] = set()
        self._typical = math.inf
        self._ledger = Ledger(session)
        self._fetcher = Fetcher(session.open_engine(), queue, lease, stall=STALL)

    async def run(self) -> WorkReport:
        with on_stop_signal(self._count_signal) if self._stop is None else nullcontext():
            try:
                for _ in range(self._limits.concurrency):
                    self._add_slot()
                while not self._should_stop():
                    await self._wait(self._stopping, TICK)
                    self._end_overdue()
                self._take_no_more()
                deadline = time.monotonic() + self._limits.grace
                while self._slots and time.monotonic() < deadline and self._signals < 2:
                    await self._wait(Pending(), TICK / 10)
                    self._end_overdue()
            finally:
                self._take_no_more()
                self._release_running()
        while self._slots:
            await self._wait(Pending(), TICK / 10)
        await self._fetcher.wait_closed(self._wait)
        while self._ledger.settling:
            await self._wait(Pending(), TICK / 10)
        if self._ledger.fatal:
            raise self._ledger.fatal
        return self._ledger.report

    def _count_signal(self) -> None:
        self._signals += 1

    def _should_stop(self) -> bool:
        is_asked = self._signals if self._stop is None else self._stop.is_set()
        return bool(is_asked or self._ledger.fatal or self._stopping.done())

    def _take_no_more(self) -> None:
        self._stopping._resolve(None)
        self._fetcher.close()

    def _add_slot(self) -> None:
        slot = Slot()
        self._slots.add(slot)
        try:
            slot.cancel = self._start(self._fill(slot))
        except BaseException:
            self._slots.discard(slot)
            raise

    def _abandon(self, started_before: float) -> list[Task]:
        """Takes their tasks from the slots that have run them since then. Such a slot's result is ignored."""
        tasks = []
        with self._lock:
            for slot in self._slots.copy():
                if slot.task and slot.started_at <= started_before:
                    tasks.append(slot.task)
                    slot.task = None
                    self._slots.discard(slot)
                    slot.cancel()
        return tasks

    def _end_overdue(self) -> None:
        for task in self._abandon(time.monotonic() - self._limits.timeout):
            log.warning("%r timed out", task)
            self._ledger.fail(task, f"the task timed out after {self._limits.timeout:g} s")
            if not self._should_stop():
                self._add_slot()

    def _release_running(self) -> None:
        for task in self._abandon(math.inf):
            self._ledger.release(task)

    async def _fill(self, slot: Slot) -> None:
        pacer = Pacer(self._wait)
        try:
            while slot in self._slots and not self._should_stop():
                await pacer.give_way()
                if task := await self._next_task():
                    await self._run_task(slot, task)
        except Exception as error:
            self._ledger.fatal = error
        finally:
            if slot in self._slots:
                self._stopping._resolve(None)
                self._slots.discard(slot)

    async def _next_task(self) -> Task | None:
        try:
            lease = await self._fetcher.take(self._wait)
        except Error as error:
            if error.kind != "unavailable" or not self._fetcher.has_answered:
                raise
            log.warning("the worker keeps trying: %s", error)
            return None
        if lease is None:
            self._stopping._resolve(None)
            return None
        task = Task(lease)
        try:
            while (rest := self._ledger.rest_until - time.monotonic()) > 0 and not self._should_stop():
                await self._wait(self._stopping, rest)
        except BaseException:
            self._ledger.release(task, has_started=False)
            raise
        return task

    async def _run_task(self, slot: Slot, task: Task) -> None:
        with self._lock:
            if self._should_stop():
                self._ledger.release(task, has_started=False)
                return
            slot.task, slot.started_at = task, time.monotonic()
        try:
            if is_traced(task):
                with processing(task):
                    outputs = _listed(await self._handler(task))
            else:
                outputs = _listed(await self._handler(task))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and slot.task:
                # If the whole loop is being cancelled, the worker is about to release the task.
                await self._wait(Pending(), TICK)
            if self._end_task(slot):
                log.warning("%r failed", task, exc_info=error)
                self._ledger.fail(task, _reason(error))
        else:
            if self._end_task(slot):
                self._ledger.succeed(task, outputs)

    def _end_task(self, slot: Slot) -> bool:
        """Whether the slot's task is still its own to settle."""
        with self._lock:
            if slot.task is None:
                return False
            slot.task = None
            took = time.monotonic() - slot.started_at
            self._typical = took if max(took, self._typical) >= STALL else (self._typical * 7 + took) / 8
            self._fetcher.ahead = _ahead(self._limits.concurrency, self._typical)
            return True


def _ahead(slots: int, typical: float) -> int:
    """How many tasks to take beyond those that run."""
    if typical >= STALL:
        return 0
    return min(math.ceil(slots * LOOK_AHEAD / max(typical, LOOK_AHEAD / AHEAD_PER_SLOT_MAX)), AHEAD_MAX)


def _listed(returned: Returned) -> Outputs:
    """A stray value may be an output with a mistake in it, which an ack would lose, so it fails the attempt."""
    if returned is None:
        return ()
    if not isinstance(returned, Iterable) or isinstance(returned, (str, bytes, bytearray, memoryview, Mapping)):
        raise _not_outputs(f"a value of type {type(returned).__name__}")
    outputs = []
    for index, item in enumerate(returned):
        if item is None:
            continue
        # Unpacking alone would take a dict's two keys, or two characters, for a queue and a body.
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise _not_outputs(f"an iterable whose item {index}, of type {type(item).__name__}, is not a pair")
        outputs.append((item[0], item[1]))
    return outputs


def _not_outputs(what: str) -> Error:
    return Error("invalid", f"the handler returned {what}: return None, or a list of (queue, body) pairs")


def _reason(error: BaseException) -> str:
    """The text of most exceptions, such as a `KeyError`, says little without its type."""
    name, text = type(error).__name__, str(error)
    if type(error) in (Exception, RuntimeError):
        return text or name
    return f"{name}: {text}" if text else name
