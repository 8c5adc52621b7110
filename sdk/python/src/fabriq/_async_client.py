"""The client's calls, in their asyncio form."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from . import _values
from ._cluster import Effect, Json
from ._consumer import AsyncConsumer
from ._cursor import Cursor, ReadOptions
from ._delivery import AsyncDelivery
from ._fetcher import Fetcher
from ._leases import Lease
from ._ledger import WorkReport
from ._message import Attributes, Body, Headers, encode_headers
from ._pending import outcome, suspend
from ._producer import AsyncProducer, push_lane, submit
from ._reader import AsyncReader
from ._requests import Settings, TopicSettings, encode_topic, group_path, request
from ._session import TIMEOUT, Session
from ._table import AsyncTable
from ._task import Task
from ._values import Duration, Position, name
from ._worker import GRACE, TASK_TIMEOUT, Limits, Returned, Stop, Worker

if TYPE_CHECKING:
    from typing_extensions import Unpack

PREFETCH = 256
PREFETCH_MAX = 100_000


async def connect(url: str | None = None, *, timeout: Duration = TIMEOUT, name: str | None = None) -> AsyncClient:
    """The asyncio form of `fabriq.connect`."""
    return AsyncClient(await Session.open(url, timeout, name, suspend))


class BaseClient:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<Client of {self._session!r}>"

    async def _pop(self, queue: str, wait: Duration, lease: Duration | None) -> Lease | None:
        until = time.monotonic() + _values.seconds("the wait", wait)
        fetcher = Fetcher(self._session.open_engine(), queue, lease, until=until)
        try:
            return await fetcher.take(self._session.wait)
        finally:
            fetcher.close()

    def _fetcher(self, queue: str, prefetch: int, lease: Duration | None) -> Fetcher:
        ahead = _values.integer("the prefetch", prefetch, high=PREFETCH_MAX)
        return Fetcher(self._session.open_engine(), queue, lease, ahead)

    async def _cursor(self, topic: str, options: ReadOptions) -> Cursor:
        cursor = Cursor(self._session.open_engine(), topic, options)
        await cursor.open(self._session.wait)
        return cursor

    async def _create_table(self, table: str, kind: str) -> None:
        await self._session.call(request("PUT", f"tables/{name(table)}", {"kind": kind}))


class AsyncClient(BaseClient):
    """A client of one cluster. A call that is cancelled may still take effect, except for a pop, which is undone."""

    async def push(self, queue: str, body: Body, **attributes: Unpack[Attributes]) -> str:
        """Pushes to a queue or a topic, and gives the message's id once a majority has it on disk."""
        pushed = submit(push_lane(self._session, queue), queue, body, attributes, None)
        return await outcome(pushed, self._session.wait)

    def producer(self, queue: str) -> AsyncProducer:
        """For pushing to a queue or a topic without waiting for each message."""
        return AsyncProducer(self._session, queue)

    async def pop(self, queue: str, wait: Duration = 0, *, lease: Duration | None = None) -> AsyncDelivery | None:
        """One delivery, or None if the queue stays empty for `wait`. `lease` replaces the queue's own."""
        popped = await self._pop(queue, wait, lease)
        return AsyncDelivery(self._session, popped) if popped else None

    def consume(self, queue: str, prefetch: int = PREFETCH, *, lease: Duration | None = None) -> AsyncConsumer:
        """An iterator that keeps up to `prefetch` deliveries in a buffer."""
        return AsyncConsumer(self._session, self._fetcher(queue, prefetch, lease))

    async def work(
        self,
        queue: str,
        handler: Callable[[Task], Awaitable[Returned] | Returned],
        concurrency: int = 1,
        *,
        lease: Duration | None = None,
        timeout: Duration = TASK_TIMEOUT,
        grace: Duration = GRACE,
        stop: Stop | None = None,
    ) -> WorkReport:
        """As `fabriq.Client.work`, but each slot is an asyncio task, which is cancelled at the time-out or the stop.

        Cancelling this call releases the running tasks with no grace period.
        """

        async def handle(task: Task) -> Returned:
            result = handler(task)
            return await result if inspect.isawaitable(result) else result

        def start(slot: Coroutine[Any, Any, None]) -> Callable[[], object]:
            return asyncio.create_task(slot).cancel

        limits = Limits(concurrency, timeout, grace)
        return await Worker(self._session, queue, lease, handle, start, limits, stop).run()

    async def read(self, topic: str, **options: Unpack[ReadOptions]) -> AsyncReader:
        """As `fabriq.Client.read`."""
        return AsyncReader(self._session, await self._cursor(topic, options))

    async def create_queue(self, queue: str, **settings: Unpack[Settings]) -> None:
        """Succeeds on an existing queue too, unless a named setting differs."""
        await self._session.call(request("PUT", f"queues/{name(queue)}", settings))

    async def set_queue(self, queue: str, **settings: Unpack[Settings]) -> None:
        await self._session.call(request("PATCH", f"queues/{name(queue)}", settings))

    async def get_queue(self, queue: str) -> Json:
        """Its counts, such as `ready` and `leased`, and its `settings`."""
        return dict(await self._session.call(request("GET", f"queues/{name(queue)}")))

    async def list_queues(self, prefix: str = "") -> list[Json]:
        """What `get_queue` gives, for each queue whose name starts with `prefix`."""
        queues: list[Json] = []
        query: Json = {"prefix": prefix or None}
        while True:
            page = await self._session.call(request("GET", "queues", query=query))
            queues += page["queues"]
            if page["next"] is None:
                return queues
            query["cursor"] = page["next"]

    async def webhook_secret(self, queue: str) -> str:
        """The secret that signs the calls of the queue's webhook. It changes with the URL."""
        return str((await self._session.call(request("GET", f"queues/{name(queue)}/webhook-secret")))["secret"])

    async def purge_queue(self, queue: str) -> None:
        await self._session.call(request("POST", f"queues/{name(queue)}/purge", effect=Effect.REPEATABLE))

    async def delete_queue(self, queue: str) -> None:
        await self._session.call(request("DELETE", f"queues/{name(queue)}"))

    async def redrive(self, /, queue: str, **selection: object) -> Json:
        """Returns dead letters to their origins, and gives `moved` and `skipped`. It takes the HTTP API's filter."""
        return dict(await self._session.call(request("POST", f"queues/{name(queue)}/redrive", selection)))

    async def create_topic(self, topic: str, **settings: Unpack[TopicSettings]) -> None:
        """With any setting it is a retained topic. One that exists gets the settings, unless it would keep less."""
        await self._session.call(request("PUT", f"topics/{name(topic)}", encode_topic(settings)))

    async def set_topic(self, topic: str, **settings: Unpack[TopicSettings]) -> None:
        """Changes the named settings. A topic that has kept nothing becomes a retained one."""
        await self._session.call(request("PATCH", f"topics/{name(topic)}", encode_topic(settings)))

    async def get_topic(self, topic: str) -> Json:
        """Its settings and `subscriptions`, and in `contents` each partition's `start`, `end` and `bytes`."""
        return dict(await self._session.call(request("GET", f"topics/{name(topic)}")))

    async def list_topics(self) -> list[Json]:
        return list((await self._session.call(request("GET", "topics")))["topics"])

    async def delete_topic(self, topic: str) -> None:
        await self._session.call(request("DELETE", f"topics/{name(topic)}"))

    async def subscribe(
        self, topic: str, queue: str, filter: Headers | None = None, *, from_: Position = "latest"
    ) -> None:
        """The queue gets each message that has all the headers in `filter`.

        A retained topic first replays its records from `from_`. Repeating the call replays nothing again.
        """
        body: Json = {"filter": encode_headers(filter or {})}
        if from_ != "latest":
            body["from"] = _values.position("`from_`", from_)
        await self._session.call(request("PUT", f"topics/{name(topic)}/subscriptions/{name(queue)}", body))

    async def unsubscribe(self, topic: str, queue: str) -> None:
        await self._session.call(request("DELETE", f"topics/{name(topic)}/subscriptions/{name(queue)}"))

    async def list_groups(self) -> list[Json]:
        return list((await self._session.call(request("GET", "groups")))["groups"])

    async def get_group(self, group: str) -> Json:
        """Its `readers`, its `lag`, and its `offsets` in each partition. A group exists once it has stored one."""
        return dict(await self._session.call(request("GET", group_path(group))))

    async def reset_group(self, group: str, topic: str, to: Position) -> None:
        """Moves a group in all of a topic's partitions. That is refused while it has readers."""
        body = {"topic": name(topic), "to": _values.position("`to`", to)}
        await self._session.call(request("POST", f"{group_path(group)}/reset", body, effect=Effect.REPEATABLE))

    async def delete_group(self, group: str) -> None:
        """Forgets a group's offsets. That is refused while it has readers."""
        await self._session.call(request("DELETE", group_path(group)))

    async def create_table(self, table: str, kind: str = "") -> AsyncTable:
        """Makes the table and its change queue. `kind` is a label by which consumers know their tables."""
        await self._create_table(table, kind)
        return self.table(table)

    def table(self, table: str) -> AsyncTable:
        """A handle, for which the cluster is not asked."""
        return AsyncTable(self._session, table)

    async def list_tables(self) -> list[Json]:
        return list((await self._session.call(request("GET", "tables")))["tables"])

    async def delete_table(self, table: str) -> None:
        await self._session.call(request("DELETE", f"tables/{name(table)}"))

    async def request(
        self, method: str, path: str, json: object = None, *, query: Mapping[str, object] | None = None
    ) -> Any:
        """Calls any route of the HTTP API, by its path under `/v1/`, and gives the answer's JSON.

        A POST is not tried again once it may have reached a node.
        """
        return await self._session.call(request(method.upper(), path.removeprefix("/v1/"), json, query))

    async def close(self) -> None:
        """Sends what is pending, gives back what is buffered, and stops renewing what is not settled."""
        await self._session.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
