"""The client's calls, in their plain form."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from ._async_client import PREFETCH, AsyncClient, BaseClient
from ._consumer import Consumer
from ._cursor import ReadOptions
from ._delivery import Delivery
from ._errors import Error
from ._ledger import WorkReport
from ._pending import block, blocking, run
from ._producer import Producer
from ._reader import Reader
from ._session import TIMEOUT, Session
from ._table import Table
from ._task import Task
from ._values import Duration
from ._worker import GRACE, TASK_TIMEOUT, Limits, Returned, Stop, Worker

if TYPE_CHECKING:
    from typing_extensions import Unpack


def connect(url: str | None = None, *, timeout: Duration = TIMEOUT, name: str | None = None) -> Client:
    """Connects to `url`, or else to `FABRIQ_URL`, the URL in the file `FABRIQ_URL_FILE`, or that of `fabriq dev`.

    Each call is retried at other nodes for `timeout`, which is five minutes at most. `name` is shown as the holder of
    this client's leases.
    """
    return Client(run(Session.open(url, timeout, name, block)))


class Client(BaseClient):
    """A client of one cluster. Threads may share it, and a forked child may go on using it."""

    push = blocking(AsyncClient.push)

    def producer(self, queue: str) -> Producer:
        """For pushing to a queue or a topic without waiting for each message."""
        return Producer(self._session, queue)

    def pop(self, queue: str, wait: Duration = 0, *, lease: Duration | None = None) -> Delivery | None:
        """One delivery, or None if the queue stays empty for `wait`. `lease` replaces the queue's own."""
        popped = run(self._pop(queue, wait, lease))
        return Delivery(self._session, popped) if popped else None

    def consume(self, queue: str, prefetch: int = PREFETCH, *, lease: Duration | None = None) -> Consumer:
        """An iterator that keeps up to `prefetch` deliveries in a buffer."""
        return Consumer(self._session, self._fetcher(queue, prefetch, lease))

    def work(
        self,
        queue: str,
        handler: Callable[[Task], Returned],
        concurrency: int = 1,
        *,
        lease: Duration | None = None,
        timeout: Duration = TASK_TIMEOUT,
        grace: Duration = GRACE,
        stop: Stop | None = None,
    ) -> WorkReport:
        """Runs `handler` for each message, on `concurrency` threads, until the event `stop` is set.

        A task is finished in one step with the `(queue, body)` pairs that it returns, among which None is skipped.
        One that raises, returns anything else, or passes `timeout`, is nacked. With no `stop`, on the main thread,
        SIGTERM, SIGINT and SIGHUP stop the worker. It then waits for `grace` or a second signal, and releases what
        still runs.

        A thread cannot be killed, so a handler that was timed out or released runs on, and its result is ignored.
        """
        if inspect.iscoroutinefunction(handler):
            raise Error("invalid", "an async handler needs a client from fabriq.aio")

        async def handle(task: Task) -> Returned:
            return handler(task)

        limits = Limits(concurrency, timeout, grace)
        return run(Worker(self._session, queue, lease, handle, _start_thread, limits, stop).run())

    def read(self, topic: str, **options: Unpack[ReadOptions]) -> Reader:
        """Opens a reader on a retained topic. By default it is alone, begins at the earliest record, and never ends.

        It begins at `offsets`, and in other partitions at `from_`. It ends before `to`, as that is now. `partitions`
        and `key` narrow it, and `max` bounds each read. In a `group` it shares the partitions with the other readers,
        goes on from the stored offsets, and keeps its share while it reads again within `absence`.
        """
        return Reader(self._session, run(self._cursor(topic, options)))

    create_queue = blocking(AsyncClient.create_queue)
    set_queue = blocking(AsyncClient.set_queue)
    get_queue = blocking(AsyncClient.get_queue)
    list_queues = blocking(AsyncClient.list_queues)
    webhook_secret = blocking(AsyncClient.webhook_secret)
    purge_queue = blocking(AsyncClient.purge_queue)
    delete_queue = blocking(AsyncClient.delete_queue)
    redrive = blocking(AsyncClient.redrive)
    create_topic = blocking(AsyncClient.create_topic)
    set_topic = blocking(AsyncClient.set_topic)
    get_topic = blocking(AsyncClient.get_topic)
    list_topics = blocking(AsyncClient.list_topics)
    delete_topic = blocking(AsyncClient.delete_topic)
    subscribe = blocking(AsyncClient.subscribe)
    unsubscribe = blocking(AsyncClient.unsubscribe)
    list_groups = blocking(AsyncClient.list_groups)
    get_group = blocking(AsyncClient.get_group)
    reset_group = blocking(AsyncClient.reset_group)
    delete_group = blocking(AsyncClient.delete_group)

    def create_table(self, table: str, kind: str = "") -> Table:
        """Makes the table and its change queue. `kind` is a label by which consumers know their tables."""
        run(self._create_table(table, kind))
        return self.table(table)

    def table(self, table: str) -> Table:
        """A handle, for which the cluster is not asked."""
        return Table(self._session, table)

    list_tables = blocking(AsyncClient.list_tables)
    delete_table = blocking(AsyncClient.delete_table)
    request = blocking(AsyncClient.request)
    close = blocking(AsyncClient.close)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _start_thread(slot: Coroutine[Any, Any, None]) -> Callable[[], None]:
    threading.Thread(target=contextvars.copy_context().run, args=[run, slot], name="fabriq-slot", daemon=True).start()
    return lambda: None
