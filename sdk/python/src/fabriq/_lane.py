"""Batching with no timer: an item leaves at once if it can, and those that pile up meanwhile leave together."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from ._cluster import Cluster, Json, Request, Tries, new_key
from ._errors import Error
from ._pending import Pending
from ._runtime import Runtime

T = TypeVar("T")

REQUESTS_MAX = 4
BATCH_ITEMS_MAX = 1000
BATCH_BYTES_MAX = 1 << 20
WAITING_ITEMS_MAX = 4000
WAITING_BYTES_MAX = 8 << 20


class Sequence:
    """The items of one producer. After one has failed, the lane takes no more of them until `error` is cleared."""

    def __init__(self) -> None:
        self.unconfirmed: set[Item[Any]] = set()
        self.confirmed = 0
        self.error: Error | None = None


class Item(Pending[T]):
    """One element of a request's JSON array. Only items with the same `head`, the text before that array, share one."""

    __slots__ = ("added_at", "head", "key", "read", "sequence", "text")

    def __init__(
        self, head: str, text: str, read: Callable[[Json], T], key: str | None = None, sequence: Sequence | None = None
    ) -> None:
        super().__init__()
        self.head = head
        self.text = text
        self.read = read
        self.key = key
        self.sequence = sequence
        self.added_at = time.monotonic()


class Lane:
    """The items for one path. Only one request at a time has items with keys, so that those keep their order."""

    def __init__(self, runtime: Runtime, cluster: Cluster, path: str, needs_idempotency_key: bool) -> None:
        self._runtime = runtime
        self._cluster = cluster
        self._path = path
        self._needs_idempotency_key = needs_idempotency_key
        self._lock = threading.Lock()
        self._waiting: deque[Item[Any]] = deque()
        self._waiting_bytes = 0
        self._senders = 0
        self._is_sender_due = False
        self._are_keys_in_flight = False
        self._progress_at = 0.0

    def add(self, item: Item[Any]) -> None:
        with self._lock:
            if item.sequence and (error := item.sequence.error):
                raise Error(error.kind, f"not sent, since an earlier message was not confirmed: {error.detail}")
            if not self._waiting:
                self._call_sender(item)
            self._waiting.append(item)
            self._waiting_bytes += len(item.text)
            if item.sequence:
                item.sequence.unconfirmed.add(item)

    def backlog(self) -> Pending[Any] | None:
        """If the buffer is full, what a sender should wait for."""
        if len(self._waiting) < WAITING_ITEMS_MAX and self._waiting_bytes < WAITING_BYTES_MAX:
            return None
        with self._lock:
            return self._waiting[len(self._waiting) // 2] if self._waiting else None

    def _call_sender(self, first: Item[Any]) -> None:
        if not self._is_sender_due and self._senders < REQUESTS_MAX and self._may_leave(first):
            self._runtime.spawn(self._send_all())
            self._senders += 1
            self._is_sender_due = True

    def _may_leave(self, item: Item[Any]) -> bool:
        return item.key is None or not self._are_keys_in_flight

    async def _send_all(self) -> None:
        while batch := self._take():
            try:
                verdicts = await self._send(batch)
            except Exception as error:
                verdicts = [Error("other", f"the node's reply made no sense: {error!r}", True)] * len(batch)
            self._finish(batch, verdicts)

    def _take(self) -> list[Item[Any]]:
        """The next batch. If there is none, the sender has ended."""
        batch: list[Item[Any]] = []
        size = 0
        with self._lock:
            waiting = self._waiting
            while waiting and len(batch) < BATCH_ITEMS_MAX and self._may_leave(item := waiting[0]):
                if batch and (item.head != batch[0].head or size + len(item.text) > BATCH_BYTES_MAX):
                    break
                size += len(item.text)
                batch.append(waiting.popleft())
            self._waiting_bytes -= size
            self._are_keys_in_flight |= _has_keys(batch)
            self._is_sender_due = False
            if not batch:
                self._senders -= 1
            elif waiting:
                self._call_sender(waiting[0])
        return batch

    async def _send(self, batch: list[Item[Any]]) -> list[Any]:
        # Time in the buffer counts against the time-out only while nothing gets through.
        deadline = max(batch[-1].added_at, self._progress_at) + self._cluster.timeout
        if deadline <= time.monotonic():
            return [Error("unavailable", "not sent, since the cluster did not answer in time")] * len(batch)
        body = f"{batch[0].head}[{','.join([item.text for item in batch])}]}}".encode()
        request = Request("POST", self._path, body, idempotency_key=new_key() if self._needs_idempotency_key else None)
        verdicts = await self._cluster.call_batch(request, len(batch), Tries(self._cluster, deadline))
        if any(not isinstance(verdict, Error) or verdict.kind != "unavailable" for verdict in verdicts):
            self._progress_at = time.monotonic()
        return [
            each if isinstance(each, Error) else item.read(each) for item, each in zip(batch, verdicts, strict=True)
        ]

    def _finish(self, batch: list[Item[Any]], verdicts: list[Any]) -> None:
        ended = list(zip(batch, verdicts, strict=True))
        with self._lock:
            if _has_keys(batch):
                self._are_keys_in_flight = False
                ended += self._take_behind({item.key: end for item, end in ended if isinstance(end, Error)})
            for item, verdict in ended:
                if sequence := item.sequence:
                    if not isinstance(verdict, Error):
                        sequence.confirmed += 1
                    elif sequence.error is None or verdict.outcome_unknown > sequence.error.outcome_unknown:
                        sequence.error = verdict
                    sequence.unconfirmed.discard(item)
        for item, verdict in ended:
            item.text = ""
            item._resolve(verdict)

    def _take_behind(self, failures: dict[str | None, Error]) -> list[tuple[Item[Any], Error]]:
        """Fails what waits behind a failed item with the same key, which would else leave a gap in that key's order."""
        failures.pop(None, None)
        if not failures:
            return []
        behind = [(item, failures[item.key]) for item in self._waiting if item.key in failures]
        self._waiting = deque(item for item in self._waiting if item.key not in failures)
        self._waiting_bytes -= sum(len(item.text) for item, _ in behind)
        reason = "not sent, since an earlier one with its key was not confirmed"
        return [(item, Error(error.kind, f"{reason}: {error.detail}")) for item, error in behind]


def _has_keys(batch: list[Item[Any]]) -> bool:
    return any(item.key is not None for item in batch)
