"""Settling a worker's tasks."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from ._delivery import finish
from ._errors import Error
from ._message import Outputs
from ._pending import Pending
from ._session import Session, log
from ._task import Task

REST = 1.0
"""After outputs were refused for lack of room or of a subscriber, a task would run in vain."""


@dataclass
class WorkReport:
    succeeded: int = 0
    """Tasks that succeeded, and whose ack was confirmed."""
    failed: int = 0
    """Tasks that raised an exception, ran out of time, or returned what is not an output."""
    released: int = 0
    """Tasks that were given back at the stop."""
    unconfirmed: int = 0
    """Tasks that succeeded but whose ack was refused or not confirmed, so that they may run again."""


class Ledger:
    """Settles tasks and counts how they end. Its methods may be called from any thread."""

    def __init__(self, session: Session) -> None:
        self.report = WorkReport()
        self.fatal: Exception | None = None
        self.rest_until = 0.0
        self.settling: set[Pending[None]] = set()
        self._session = session
        self._lock = threading.Lock()

    def succeed(self, task: Task, outputs: Outputs) -> None:
        acked = finish(self._session, task, outputs)
        self.settling.add(acked)
        acked._then(lambda: self._record(task, acked))

    def fail(self, task: Task, reason: str) -> None:
        with self._lock:
            self.report.failed += 1
        self._track(self._session.engine.nack(task._lease, reason, None))

    def release(self, task: Task, has_started: bool = True) -> None:
        with self._lock:
            self.report.released += has_started
        self._track(self._session.engine.release(task._lease))

    def _track(self, settled: Pending[None]) -> None:
        self.settling.add(settled)
        settled._then(lambda: self.settling.discard(settled))

    def _record(self, task: Task, acked: Pending[None]) -> None:
        error = acked.error()
        with self._lock:
            self.report.succeeded += not error
            self.report.unconfirmed += bool(error)
        if isinstance(error, Error):
            log.warning("the ack of %r: %s", task, error)
            if error.kind in ("not_found", "denied", "forbidden"):
                self.fatal = error
            elif error.kind in ("full", "conflict"):
                self.rest_until = time.monotonic() + REST
        self.settling.discard(acked)
