"""Requests to a cluster: failover, retries, and whether an outcome is known."""

from __future__ import annotations

import asyncio
import enum
import json
import math
import random
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ._connection import AnotherCluster
from ._errors import Error, in_doubt, read_error
from ._nodes import Nodes
from ._runtime import Runtime
from ._url import Address, Url

PATIENCE = 3.0
PATIENCE_GROWTH = 1.5
SLOW_BYTES_PER_SECOND = 1 << 17
BACKOFF_FIRST = 0.01
BACKOFF_MAX = 0.5
MEMBERS_EVERY = 60.0
MEMBERS_GAP_MIN = 1.0

Json = dict[str, Any]


class Effect(enum.Enum):
    NONE = enum.auto()
    REPEATABLE = enum.auto()
    ONCE = enum.auto()


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes = b""
    effect: Effect = Effect.REPEATABLE
    idempotency_key: str | None = None
    wait: float = 0.0
    """How long the node may hold it."""


def post(path: str, effect: Effect = Effect.REPEATABLE, **members: object) -> Request:
    return Request("POST", path, json.dumps(members).encode(), effect)


def new_key() -> str:
    return secrets.token_hex(16)


class NoVerdict(Exception):
    """A try after which another node may do better."""

    def __init__(self, reason: str, may_have_applied: bool) -> None:
        super().__init__(reason)
        self.may_have_applied = may_have_applied


class Cluster:
    """Used only on the runtime's thread."""

    def __init__(self, runtime: Runtime, url: Url, name: str, timeout: float) -> None:
        self.timeout = timeout
        self.nodes = Nodes(url)
        self.has_answered = False
        self._runtime = runtime
        self._headers = f"Authorization: Bearer {url.credentials}\r\nUser-Agent: {name}\r\n"
        self._learned_at = time.monotonic()
        self._learned_from: Address | None = None

    async def call(self, request: Request) -> Any:
        tries = Tries(self, time.monotonic() + self.timeout + request.wait)
        try:
            while True:
                try:
                    return await tries.send(request)
                except NoVerdict as failure:
                    if request.effect is Effect.ONCE and tries.is_in_doubt:
                        raise Error("unavailable", str(failure)) from None
                    await tries.back_off(failure)
        except Error as error:
            # The refusal of a repeat does not tell what became of the first try.
            raise in_doubt(error, tries.is_in_doubt and request.effect is not Effect.NONE) from None

    async def call_batch(self, request: Request, count: int, tries: Tries) -> list[Any]:
        """Repeats the whole request until each item has a verdict. Gives for each its result or its `Error`."""
        verdicts: list[Any] = [None] * count
        undecided: Iterable[int] = range(count)
        doubted: set[int] = set()
        try:
            while True:
                try:
                    results = (await tries.send(request, is_batch=True))["results"]
                    for at in undecided:
                        error = read_error(results[at]["error"]) if "error" in results[at] else None
                        if error is None or not _is_transient(error):
                            verdicts[at] = error or results[at]
                            continue
                        reason = error.detail
                        if error.outcome_unknown:
                            doubted.add(at)
                    if not (undecided := [at for at in undecided if verdicts[at] is None]):
                        return verdicts
                    raise NoVerdict(reason, may_have_applied=False)
                except NoVerdict as failure:
                    await tries.back_off(failure)
        except Error as error:
            for at in undecided:
                verdicts[at] = in_doubt(error, tries.is_in_doubt or at in doubted)
            return verdicts

    async def learn_members(self) -> None:
        self._learned_at = math.inf  # No other is started meanwhile.
        try:
            status = await self.call(Request("GET", "cluster", effect=Effect.NONE))
            self.nodes.learn(node["address"] for node in status["nodes"])
        finally:
            self._learned_at, self._learned_from = time.monotonic(), self.nodes.current

    def encode(self, request: Request, address: Address) -> bytes:
        key = f"Idempotency-Key: {request.idempotency_key}\r\n" if request.idempotency_key else ""
        head = (
            f"{request.method} /v1/{request.path} HTTP/1.1\r\nHost: {address}\r\n{self._headers}{key}"
            f"Content-Type: application/json\r\nContent-Length: {len(request.body)}\r\n\r\n"
        )
        return head.encode() + request.body

    def handle_answer(self, address: Address) -> None:
        self.has_answered = True
        age = time.monotonic() - self._learned_at
        if age > (MEMBERS_EVERY if address == self._learned_from else MEMBERS_GAP_MIN):
            self._learned_at = math.inf
            self._runtime.chore(self._refresh_members())

    async def _refresh_members(self) -> None:
        with suppress(Error):
            await self.learn_members()


class Tries:
    """The tries of one call, each at the node that is current then."""

    def __init__(self, cluster: Cluster, deadline: float, patience: float = PATIENCE) -> None:
        self.is_in_doubt = False
        self.is_under_way = False
        """Whether the latest try got as far as sending its request."""
        self._cluster = cluster
        self._deadline = deadline
        self._patience = min(patience, cluster.timeout / 2)
        self._address = cluster.nodes.current
        self._count = 0
        self._strangers: dict[Address, str] = {}

    async def send(self, request: Request, is_batch: bool = False) -> Any:
        """Gives the answer. Raises `Error` for a refusal of the whole request, and else `NoVerdict`."""
        try:
            status, body = await self._exchange(request)
            return self._read(status, body, is_batch)
        except NoVerdict as failure:
            self.is_in_doubt |= failure.may_have_applied
            raise

    async def back_off(self, failure: NoVerdict) -> None:
        """Moves to the next node, or raises `Error` if there is no more hope."""
        nodes = self._cluster.nodes
        nodes.leave(self._address)
        self._count += 1
        rounds = self._count // len(nodes.candidates)
        # One address may have passed to another cluster while the rest are just away.
        is_hopeless = not self._cluster.has_answered or self._strangers.keys() >= set(nodes.candidates)
        if rounds and self._strangers and is_hopeless:
            raise Error("denied", next(iter(self._strangers.values())))
        pause = min(BACKOFF_FIRST * 2 ** min(rounds, 10), BACKOFF_MAX) * random.uniform(0.5, 1)
        if time.monotonic() + pause >= self._deadline:
            raise Error("unavailable", f"the cluster gave no verdict in time; the last try: {failure}")
        await asyncio.sleep(pause)

    async def _exchange(self, request: Request) -> tuple[int, bytes]:
        nodes = self._cluster.nodes
        address = self._address = nodes.current
        self.is_under_way = False
        try:
            connection = await nodes.connect(self._within_deadline(self._patience))
            self.is_under_way = True
            patience = self._within_deadline(math.inf if request.effect is Effect.ONCE else self._patience)
            patience += request.wait + len(request.body) / SLOW_BYTES_PER_SECOND
            reply = await connection.exchange(self._cluster.encode(request, address), patience)
        except OSError as error:
            reason = f"{address}: {str(error) or 'no answer'}"
            if isinstance(error, AnotherCluster):
                self._strangers[address] = reason
            # Members that cannot be reached from here must not use up the time-out before each has been tried.
            elif isinstance(error, TimeoutError) and (self.is_under_way or self._count + 1 >= len(nodes.candidates)):
                self._patience *= PATIENCE_GROWTH
            raise NoVerdict(reason, may_have_applied=self.is_under_way) from None
        nodes.keep(address, connection)
        self._cluster.handle_answer(address)
        return reply

    def _within_deadline(self, patience: float) -> float:
        return max(min(patience, self._deadline - time.monotonic()), BACKOFF_FIRST)

    def _read(self, status: int, body: bytes, is_batch: bool) -> Any:
        try:
            answer: Any = json.loads(body) if body else None
            if status < 300 or (is_batch and "results" in answer):
                return answer
            error = read_error(answer["error"])
        except (ValueError, LookupError, TypeError):
            reason = f"{self._address}: a reply with the status {status} is not one of the API's"
            if 400 <= status < 500 and status != 408:
                raise Error("invalid", reason) from None
            raise NoVerdict(reason, may_have_applied=True) from None
        if _is_transient(error):
            raise NoVerdict(f"{self._address}: {error.detail}", error.outcome_unknown)
        raise error


def _is_transient(error: Error) -> bool:
    return error.kind == "unavailable" or error.outcome_unknown
