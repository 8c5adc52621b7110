"""The buffer between a queue and those who take from it."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from . import _values
from ._engine import Engine
from ._errors import Error
from ._lane import BATCH_ITEMS_MAX
from ._leases import Lease
from ._pending import Pending, Wait
from ._poller import Poller
from ._runtime import Job
from ._values import Duration

LEASE_MIN = 0.1
LEASE_MAX = 12 * 3600


class Fetcher:
    """Pops a message for each taker that waits, and `ahead` more.

    With `until`, it closes once the queue is found empty after that time. With `stall`, it gives its buffer back and
    sets `ahead` to 0 when nothing has been taken for that long.
    """

    def __init__(
        self,
        engine: Engine,
        queue: str,
        lease: Duration | None,
        ahead: int = 0,
        until: float = math.inf,
        stall: float | None = None,
    ) -> None:
        length = None if lease is None else _values.seconds("the lease", lease, LEASE_MIN, LEASE_MAX)
        self.ahead = ahead
        self.has_answered = False
        self._engine = engine
        self._queue = _values.name(queue)
        self._poller = Poller(engine, queue, length, prefetch=until == math.inf)
        self._until = until
        self._stall = stall
        self._lock = threading.Lock()
        self._buffer: deque[Lease] = deque()
        self._takers: deque[Pending[Lease | None]] = deque()
        self._job: Job[None] | None = None
        self._releases: list[Pending[Any]] = []
        self._taken = 0
        self._is_watched = False
        self._is_closed = False
        engine.on_close.add(self.close)
        if engine.is_closed:
            self.close()

    async def take(self, wait: Wait, timeout: float | None = None) -> Lease | None:
        """The next message whose lease holds, or None if this is closed or `timeout` passes."""
        if self._engine.runtime.is_inherited:
            raise Error("invalid", "a consumer cannot be used after a fork; make one in the child")
        while lease := self._take_buffered() or await self._take_next(wait, timeout):
            if lease.valid_until <= time.monotonic():
                self._engine.release(lease)
            elif not lease.message.get("needs_start") or await self._start(lease, wait):
                return lease
        return None

    def close(self) -> None:
        if self._engine.runtime.is_inherited:
            return
        self._engine.on_close.discard(self.close)
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._releases += self._give_back()
            self._end_takers(None)
            if self._job:
                self._engine.runtime.cancel(self._job)

    def close_soon(self) -> None:
        """For a finalizer, which may run on a thread that holds any of the locks."""

        async def close() -> None:
            self.close()

        if not self._is_closed:
            with suppress(Error):
                self._engine.runtime.spawn(close())

    async def wait_closed(self, wait: Wait) -> None:
        """Waits until all that was fetched and not taken is back in the queue."""
        if self._engine.runtime.is_inherited:
            return
        if job := self._job:
            await wait(job)
        for pending in [*self._releases, *self._poller.cancels()]:
            await wait(pending)

    def _take_buffered(self) -> Lease | None:
        with self._lock:
            if not self._buffer:
                return None
            self._taken += 1
            lease = self._buffer.popleft()
            self._fetch_if_low()
            return lease

    async def _take_next(self, wait: Wait, timeout: float | None) -> Lease | None:
        taker: Pending[Lease | None] = Pending()
        with self._lock:
            if self._is_closed:
                return None
            self._takers.append(taker)
            self._hand_out()
            self._fetch_if_low()
        try:
            await wait(taker, timeout)
        except BaseException:
            self._withdraw(taker)
            if not taker.error() and (lease := taker.result()):
                self._receive([lease])
            raise
        self._withdraw(taker)
        return taker.result()

    def _withdraw(self, taker: Pending[Lease | None]) -> None:
        with self._lock:
            if not taker.done():
                self._takers.remove(taker)
                taker._resolve(None)

    async def _start(self, lease: Lease, wait: Wait) -> bool:
        started = self._engine.start(lease)
        try:
            await wait(started)
        except BaseException:
            self._engine.release(lease)
            raise
        if started.error():
            lease.let_go()
        return not started.error()

    def _is_low(self) -> bool:
        return not self._is_closed and (bool(self._takers) or len(self._buffer) * 2 < self.ahead)

    def _fetch_if_low(self) -> None:
        if self._job is None and self._is_low():
            try:
                self._job = self._engine.runtime.spawn(self._fetch())
            except Error:
                self._end_takers(None)

    async def _fetch(self) -> None:
        try:
            while count := self._wanted():
                # An endless wait begins with a pop that does not wait, to show that the cluster serves this queue.
                until = self._until if self.has_answered or self._until < math.inf else 0
                leases = await self._poller.poll(count, until)
                self.has_answered = True
                self._receive(leases)
                if not leases and time.monotonic() >= self._until:
                    self.close()
                if self._buffer and self._stall and not self._is_watched:
                    self._is_watched = True
                    self._engine.runtime.chore(self._watch_for(self._stall))
                if self._until == math.inf:
                    await self._engine.catch_up(self._queue)
        except Exception as error:
            # With no taker there is no one to tell. The next one pops again, and so learns of it.
            with self._lock:
                self._job = None
                self._end_takers(error)

    def _wanted(self) -> int:
        """If it is 0, the job has ended."""
        with self._lock:
            if not self._is_low():
                self._job = None
                return 0
            return min(max(len(self._takers) + self.ahead - len(self._buffer), 1), BATCH_ITEMS_MAX)

    def _receive(self, leases: list[Lease]) -> None:
        with self._lock:
            self._buffer += leases
            self._hand_out()
            if self._is_closed:
                self._releases += self._give_back()

    async def _watch_for(self, stall: float) -> None:
        while self._buffer:
            taken = self._taken
            await asyncio.sleep(stall)
            with self._lock:
                if self._buffer and self._taken == taken:
                    self.ahead = 0
                    self._give_back()
        self._is_watched = False

    def _hand_out(self) -> None:
        while self._takers and self._buffer:
            self._taken += 1
            self._takers.popleft()._resolve(self._buffer.popleft())

    def _give_back(self) -> list[Pending[None]]:
        leases, self._buffer = self._buffer, deque()
        return [self._engine.release(lease) for lease in leases]

    def _end_takers(self, error: Exception | None) -> None:
        while self._takers:
            self._takers.popleft()._resolve(error)
