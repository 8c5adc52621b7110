"""Results that arrive later, and the two ways to wait for one.

Every call of the SDK is written once, as a coroutine that waits only through a `Wait`. The asyncio API gives it
`suspend`. The plain API gives it `block`, so that it never yields, and `run` takes it to its end in one step.
"""

from __future__ import annotations

import asyncio
import copy
import functools
import math
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

TURN = 0.005

_UNSET: Any = object()


class Pending(Generic[T]):
    """The result of something that goes on whether or not you wait for it. Call `result()`, or await it."""

    # It needs no lock: each side writes before it looks at what the other wrote, and `list.pop` is atomic.
    __slots__ = ("_callbacks", "_outcome")

    def __init__(self) -> None:
        self._outcome: T | Exception = _UNSET
        self._callbacks: list[Callable[[], object]] = []

    def done(self) -> bool:
        return self._outcome is not _UNSET

    def error(self) -> Exception | None:
        """What it has failed with, if it has."""
        return self._outcome if isinstance(self._outcome, Exception) else None

    def result(self) -> T:
        """Waits for it, and raises its error if it failed. The client's time-out bounds the wait."""
        if self._outcome is _UNSET:
            run(block(self))
        if isinstance(self._outcome, Exception):
            # A whole batch may share one error, whose traceback would grow with each raise.
            raise copy.copy(self._outcome)
        return self._outcome

    def __await__(self) -> Generator[Any, None, T]:
        yield from suspend(self).__await__()
        return self.result()

    def _resolve(self, outcome: T | Exception) -> None:
        self._outcome = outcome
        self._notify()

    def _then(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self._outcome is not _UNSET:
            self._notify()

    def _forget(self, callback: Callable[[], object]) -> None:
        with suppress(ValueError):
            self._callbacks.remove(callback)

    def _notify(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()


class Wait(Protocol):
    """Returns when `pending` is done or `timeout` has passed."""

    async def __call__(self, pending: Pending[Any], timeout: float | None = None) -> None: ...


async def block(pending: Pending[Any], timeout: float | None = None) -> None:
    if pending.done():
        return
    gate = threading.Lock()
    gate.acquire()
    pending._then(gate.release)
    if not gate.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX)):
        pending._forget(gate.release)


async def suspend(pending: Pending[Any], timeout: float | None = None) -> None:
    if pending.done():
        return
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def wake_from_any_thread() -> None:
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(wake)

    pending._then(wake_from_any_thread)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        await woken
    finally:
        pending._forget(wake_from_any_thread)
        if timer:
            timer.cancel()


class Pacer:
    """Lets the rest of an event loop run now and then, in a loop that may never have to wait."""

    def __init__(self, wait: Wait) -> None:
        self._due_at = time.monotonic() + TURN if wait is suspend else math.inf

    async def give_way(self) -> None:
        if time.monotonic() >= self._due_at:
            await asyncio.sleep(0)
            self._due_at = time.monotonic() + TURN


async def outcome(pending: Pending[T], wait: Wait) -> T:
    await wait(pending)
    return pending.result()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise AssertionError("a plain call was suspended")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """The plain form of a method of the asyncio API."""

    @functools.wraps(method)
    def plain(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(self, *args, **kwargs))

    return plain
