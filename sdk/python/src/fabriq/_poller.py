"""Pops that spend no attempt when their reply is lost."""

from __future__ import annotations

import asyncio
import json
import time

from ._cluster import Effect, NoVerdict, Request, Tries, new_key, post
from ._engine import Engine
from ._errors import Error
from ._leases import Lease
from ._pending import Pending, suspend

POLL_WAIT_MAX = 5.0


class Poller:
    """Used only on the runtime's thread."""

    def __init__(self, engine: Engine, queue: str, lease: float | None, prefetch: bool) -> None:
        self._engine = engine
        self._queue = queue
        self._terms: dict[str, object] = {"prefetch": prefetch} | ({} if lease is None else {"lease": lease})
        self._cancels: list[Pending[None]] = []

    async def poll(self, count: int, until: float) -> list[Lease]:
        """Waits for messages for up to 5 s. Once `until` has passed, an empty answer means that the queue was empty."""
        cluster = self._engine.cluster
        tries = Tries(cluster, time.monotonic() + cluster.timeout + _wait(until))
        while True:
            self._cancels = [cancel for cancel in self._cancels if not cancel.done()]
            if not _wait(until):
                await self._await_cancels()
            wait, key = _wait(until), new_key()
            body = json.dumps({"max": count, "wait": wait, **self._terms}).encode()
            try:
                answer = await tries.send(Request("POST", f"queues/{self._queue}/pop", body, Effect.NONE, key, wait))
            except asyncio.CancelledError:
                if tries.is_under_way:
                    self._cancel(key)
                raise
            except NoVerdict as failure:
                if failure.may_have_applied:
                    self._cancel(key)
                await tries.back_off(failure)
                continue
            if answer["messages"] or _wait(until) or not self._cancels:
                return [self._engine.leases.hold(self._queue, message) for message in answer["messages"]]

    def cancels(self) -> list[Pending[None]]:
        return self._cancels

    def _cancel(self, key: str) -> None:
        request = post(f"queues/{self._queue}/cancel", pop=key)
        self._cancels.append(self._engine.runtime.spawn(self._engine.cluster.call(request)))

    async def _await_cancels(self) -> None:
        while self._cancels:
            await suspend(self._cancels[-1])
            if isinstance(error := self._cancels.pop().error(), Error):
                raise Error(error.kind, f"a pop's reply was lost, and it could not be cancelled: {error.detail}")


def _wait(until: float) -> float:
    return round(min(max(until - time.monotonic(), 0), POLL_WAIT_MAX), 3)
