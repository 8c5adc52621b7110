"""The signals that stop workers."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]

_listeners: list[Callable[[], None]] = []
_replaced: dict[int, Any] = {}


@contextmanager
def on_stop_signal(listener: Callable[[], None]) -> Iterator[None]:
    """Does nothing off the main thread. An event loop may run several workers, which all hear the signal."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _listeners:
        for number in _SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                _replaced[number] = signal.signal(number, _tell_all)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        if not _listeners:
            _restore()


def _tell_all(*_: object) -> None:
    for listener in _listeners:
        listener()


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
