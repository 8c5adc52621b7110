"""Renewing the leases that a client holds."""

from __future__ import annotations

import asyncio
import time

from ._cluster import PATIENCE, Cluster, Json, Tries, post
from ._errors import Error
from ._lane import BATCH_ITEMS_MAX
from ._runtime import Runtime

RENEWALS_PER_LEASE = 3
TRIES_PER_LEASE = 8
PATIENCE_MIN = 0.25


class Lease:
    """A popped message. It is renewed until `let_go`, which takes no lock, so that a finalizer may call it."""

    __slots__ = ("_group", "message", "queue", "valid_until")

    def __init__(self, queue: str, message: Json, group: set[Lease], valid_until: float) -> None:
        self.queue = queue
        self.message = message
        self.valid_until = valid_until
        self._group = group
        group.add(self)

    def let_go(self) -> None:
        self._group.discard(self)


class Leases:
    """Leases of one queue and length form a group, which is renewed together. Used only on the runtime's thread."""

    def __init__(self, runtime: Runtime, cluster: Cluster) -> None:
        self._runtime = runtime
        self._cluster = cluster
        self._groups: dict[tuple[str, float], set[Lease]] = {}

    def hold(self, queue: str, message: Json) -> Lease:
        length = message["lease_ms"] / 1000
        group = self._groups.get((queue, length))
        if group is None:
            group = self._groups[queue, length] = set()
            self._runtime.chore(self._keep(queue, length, group))
        return Lease(queue, message, group, time.monotonic() + length)

    async def _keep(self, queue: str, length: float, group: set[Lease]) -> None:
        while True:
            await asyncio.sleep(length / RENEWALS_PER_LEASE)
            if not (leases := list(group.copy())):
                del self._groups[queue, length]
                return
            # Each round goes by itself, so that one which is stuck does not hold up the next.
            for start in range(0, len(leases), BATCH_ITEMS_MAX):
                self._runtime.chore(self._renew(queue, length, leases[start : start + BATCH_ITEMS_MAX]))

    async def _renew(self, queue: str, length: float, leases: list[Lease]) -> None:
        started = time.monotonic()
        request = post(f"queues/{queue}/renew", receipts=[lease.message["receipt"] for lease in leases], lease=length)
        patience = min(max(length / TRIES_PER_LEASE, PATIENCE_MIN), PATIENCE)
        tries = Tries(self._cluster, started + max(length / 2, PATIENCE), patience)
        for lease, verdict in zip(leases, await self._cluster.call_batch(request, len(leases), tries), strict=True):
            if not isinstance(verdict, Error):
                lease.valid_until = max(lease.valid_until, started + length)
            elif verdict.kind != "unavailable":
                lease.valid_until = 0
                lease.let_go()
