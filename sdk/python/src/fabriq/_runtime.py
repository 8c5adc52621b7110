"""The thread on which a client does all its I/O, so that nothing the program does holds up a renewal."""

from __future__ import annotations

import asyncio
import contextvars
import selectors
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from ._errors import closed
from ._pending import Pending

T = TypeVar("T")

# Not epoll or kqueue, whose registrations a forked child would share with its parent.
_SELECTOR = getattr(selectors, "PollSelector", selectors.SelectSelector)
# A cancelled handshake or an aborted transport closes its socket a few turns of the loop later.
_TURNS_TO_CLOSE = 4


class Job(Pending[T]):
    __slots__ = ("task",)
    task: asyncio.Task[T]


class Runtime:
    """An event loop that starts with its first job. Once told to stop, it ends when no job is left."""

    def __init__(self) -> None:
        self.stopping: Pending[None] = Pending()
        """Resolves on the loop, after its last task."""
        self.stopped: Pending[None] = Pending()
        self.is_inherited = False
        self._lock = threading.RLock()  # A finalizer may start a job on a thread that holds it.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._jobs: set[Job[Any]] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        self._is_over = False

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Job[T]:
        """Starts a job, from any thread."""
        job: Job[T] = Job()
        with self._lock:
            if self._is_over:
                coroutine.close()
                raise closed()
            if self._loop is None:
                self._loop = asyncio.SelectorEventLoop(_SELECTOR())
                threading.Thread(target=self._run, args=[self._loop], name="fabriq", daemon=True).start()
            self._jobs.add(job)
            self._loop.call_soon_threadsafe(self._begin, job, coroutine, context=contextvars.Context())
        return job

    def cancel(self, job: Job[Any]) -> None:
        with self._lock:
            if self._loop and not self._is_over:
                self._loop.call_soon_threadsafe(lambda: job.task.cancel())

    def chore(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Starts, from the loop, a task that a stop does not wait for."""
        task = asyncio.create_task(coroutine)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def stop_after(self, last: Coroutine[Any, Any, None]) -> None:
        with self._lock:
            self._is_stopping = True
            if self._loop and not self._is_over:
                self.spawn(last)
                return
            self._is_over = True
        last.close()
        if self._loop is None:
            self.stopped._resolve(None)

    def disown(self) -> None:
        """For the copy in a forked child, which has no thread."""
        self.is_inherited = self._is_over = True
        self._lock = threading.RLock()
        if self._loop:
            self._loop.set_exception_handler(lambda *_: None)

    def _begin(self, job: Job[T], coroutine: Coroutine[Any, Any, T]) -> None:
        job.task = asyncio.create_task(coroutine)
        job.task.add_done_callback(lambda _: self._end(job))

    def _end(self, job: Job[T]) -> None:
        try:
            result: T | Exception = closed() if job.task.cancelled() else job.task.result()
        except Exception as error:
            result = error
        job._resolve(result)
        with self._lock:
            self._jobs.discard(job)
            if self._is_stopping and not self._jobs:
                self._is_over = True
                asyncio.get_running_loop().stop()

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            loop.run_forever()
            loop.run_until_complete(self._end_chores())
            loop.close()
        finally:
            self.stopped._resolve(None)

    async def _end_chores(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        self.stopping._resolve(None)
        for _ in range(_TURNS_TO_CLOSE):
            await asyncio.sleep(0)
