"""All that a client has running in one process."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from json.encoder import encode_basestring_ascii as quote

from ._cluster import Cluster, Json
from ._errors import Error
from ._lane import Item, Lane
from ._leases import Lease, Leases
from ._pending import Pending, suspend
from ._runtime import Runtime
from ._url import Url

ERROR_BYTES_MAX = 2048
_RECEIPTS = '{"receipts":'
_SETTLEMENTS = ("ack", "ack-and-push", "nack", "release")


class Engine:
    def __init__(self, url: Url, name: str, timeout: float) -> None:
        self.runtime = Runtime()
        self.cluster = Cluster(self.runtime, url, name, timeout)
        self.leases = Leases(self.runtime, self.cluster)
        self.is_closed = False
        self.on_close: set[Callable[[], object]] = set()
        self._lock = threading.Lock()
        self._lanes: weakref.WeakValueDictionary[str, Lane] = weakref.WeakValueDictionary()

    def lane(self, path: str, needs_idempotency_key: bool = False) -> Lane:
        """A lane lasts for as long as it is sending, or something else refers to it."""
        with self._lock:
            lane = self._lanes.get(path)
            if lane is None:
                lane = self._lanes[path] = Lane(self.runtime, self.cluster, path, needs_idempotency_key)
            return lane

    def ack(self, lease: Lease, outputs: str) -> Pending[None]:
        if not outputs:
            return self._settle(lease, "ack", _RECEIPTS, _receipt(lease))
        item = f'{{"receipt":{_receipt(lease)},"outputs":[{outputs}]}}'
        sent = self._submit(lease, "ack-and-push", '{"items":', item)
        settled: Pending[None] = Pending()

        def finish() -> None:
            error = sent.error()
            if isinstance(error, Error) and error.kind in ("invalid", "too_large"):
                self.fail(lease, error, settled)
            else:
                lease.let_go()
                settled._resolve(error)

        sent._then(finish)
        return settled

    def fail(self, lease: Lease, error: Error, settled: Pending[None]) -> None:
        """What was asked cannot be done, and would be asked again, so the attempt counts as failed."""
        self.nack(lease, error.detail, None)._then(lambda: settled._resolve(error))

    def nack(self, lease: Lease, error: str, delay: float | None) -> Pending[None]:
        reason = error.encode(errors="replace")[-ERROR_BYTES_MAX:].decode(errors="ignore")
        after = "" if delay is None else f'"delay":{delay},'
        return self._settle(lease, "nack", f'{{"error":{quote(reason)},{after}"receipts":', _receipt(lease))

    def release(self, lease: Lease) -> Pending[None]:
        return self._settle(lease, "release", _RECEIPTS, _receipt(lease))

    def start(self, lease: Lease) -> Pending[None]:
        return self._submit(lease, "start", _RECEIPTS, _receipt(lease))

    async def catch_up(self, queue: str) -> None:
        """Waits while a queue's settlements lag, so that a consumer which does not await them is still bounded."""
        for verb in _SETTLEMENTS:
            if backlog := self.lane(f"queues/{queue}/{verb}").backlog():
                await suspend(backlog)

    def close(self) -> None:
        """Takes no lock but the runtime's, so that a finalizer may call it."""
        if not self.is_closed:
            self.is_closed = True
            self.runtime.stop_after(self._close())

    def disown(self) -> None:
        self.runtime.disown()
        self.cluster.nodes.disown()

    async def _close(self) -> None:
        for close in self.on_close.copy():
            close()
        self.runtime.stopping._then(self.cluster.nodes.close_idle)

    def _settle(self, lease: Lease, verb: str, head: str, text: str) -> Pending[None]:
        settled = self._submit(lease, verb, head, text)
        settled._then(lease.let_go)
        return settled

    def _submit(self, lease: Lease, verb: str, head: str, text: str) -> Pending[None]:
        item = Item(head, text, _nothing)
        try:
            self.lane(f"queues/{lease.queue}/{verb}").add(item)
        except Error as error:
            item._resolve(error)
        return item


def _receipt(lease: Lease) -> str:
    return quote(lease.message["receipt"])


def _nothing(_: Json) -> None:
    return None
