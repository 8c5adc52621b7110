"""Tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _rows, _values
from ._cluster import Effect, Json
from ._lane import Item
from ._pending import Pending, blocking, outcome
from ._requests import request, segment
from ._rows import EVERYWHERE, Page, Ranges, Row, Watch, WriteOptions, Written
from ._session import Session
from ._values import Data

if TYPE_CHECKING:
    from typing_extensions import Unpack


class BaseTable:
    def __init__(self, session: Session, name: str) -> None:
        self.name = _values.name(name)
        self.change_queue = f"{name}.changes"
        self._session = session

    def __repr__(self) -> str:
        return f"<Table {self.name}>"

    async def _write(self, key: str, value: Data | None, options: WriteOptions) -> Pending[Written]:
        lane = self._session.open_engine().lane(f"tables/{self.name}/rows", needs_idempotency_key=True)
        item = Item('{"writes":', _rows.encode_write(key, value, options), _rows.read_written, key)
        lane.add(item)
        if backlog := lane.backlog():
            await self._session.wait(backlog)
        return item

    async def _scan(self, ranges: list[list[str]], limit: int, cursor: str | None) -> Page:
        body = {"ranges": ranges, "limit": limit} | ({} if cursor is None else {"cursor": cursor})
        page = await self._call("POST", "/scan", body, effect=Effect.NONE)
        return Page([_rows.read_row(row) for row in page["rows"]], page["next"])

    async def _call(
        self, method: str, path: str, body: object = None, query: Json | None = None, effect: Effect | None = None
    ) -> Any:
        return await self._session.call(request(method, f"tables/{self.name}{path}", body, query, effect))


class AsyncTable(BaseTable):
    """Rows by key. One client's writes to a key apply in the order sent."""

    async def put(self, key: str, value: Data, **options: Unpack[WriteOptions]) -> Written:
        value = _values.data("the row's value", value, _rows.VALUE_BYTES_MAX)
        return await outcome(await self._write(key, value, options), self._session.wait)

    async def delete(self, key: str, **options: Unpack[WriteOptions]) -> Written:
        return await outcome(await self._write(key, None, options), self._session.wait)

    async def send(self, key: str, value: Data | None, **options: Unpack[WriteOptions]) -> Pending[Written]:
        """Queues a put, or with None a delete, and waits only while the buffer is full."""
        return await self._write(key, value, options)

    async def get(self, key: str) -> Row | None:
        row = (await self._call("GET", "/rows", query={"key": _values.label("the row's key", key)}))["row"]
        return _rows.read_row(row) if row else None

    async def scan(self, ranges: Ranges = EVERYWHERE, *, limit: int = 1000, cursor: str | None = None) -> Page:
        """A page of the rows whose index is in these ranges, which include both ends."""
        return await self._scan(_rows.encode_ranges(ranges), limit, cursor)

    async def scan_all(self, ranges: Ranges = EVERYWHERE) -> list[Row]:
        """The rows of all the pages. They are no snapshot."""
        encoded = _rows.encode_ranges(ranges)
        page = await self._scan(encoded, 1000, None)
        rows = page.rows
        while page.next is not None:
            page = await self._scan(encoded, 1000, page.next)
            rows += page.rows
        return rows

    async def stats(self) -> Json:
        """`rows` and `settled_version`."""
        return dict(await self._call("GET", ""))

    async def add_watches(self, watches: Iterable[Watch]) -> None:
        body = {"watches": [_rows.encode_watch(watch) for watch in watches]}
        await self._call("POST", "/watches", body, effect=Effect.REPEATABLE)

    async def watches(self, since: int = 0) -> Json:
        """`table_id`, `version`, `is_complete`, and the `watches` that changed since, each `definition` as bytes."""
        answer = dict(await self._call("GET", "/watches", query={"since": since}))
        for watch in answer["watches"]:
            watch["definition"] = _values.read_bytes(watch, "definition")
            watch.pop("definition_base64", None)
        return answer

    async def remove_watch(self, name: str) -> None:
        await self._call("DELETE", f"/watches/{segment(name)}")

    async def end_watches(self, ids: Iterable[int], note: str = "") -> None:
        await self._call("POST", "/end-watches", {"ids": list(ids), "note": note}, effect=Effect.REPEATABLE)

    async def forget_watches(self, ids: Iterable[int]) -> None:
        await self._call("POST", "/forget-watches", {"ids": list(ids)}, effect=Effect.REPEATABLE)


class Table(BaseTable):
    """Rows by key. One client's writes to a key apply in the order sent."""

    put = blocking(AsyncTable.put)
    delete = blocking(AsyncTable.delete)
    send = blocking(AsyncTable.send)
    get = blocking(AsyncTable.get)
    scan = blocking(AsyncTable.scan)
    scan_all = blocking(AsyncTable.scan_all)
    stats = blocking(AsyncTable.stats)
    add_watches = blocking(AsyncTable.add_watches)
    watches = blocking(AsyncTable.watches)
    remove_watch = blocking(AsyncTable.remove_watch)
    end_watches = blocking(AsyncTable.end_watches)
    forget_watches = blocking(AsyncTable.forget_watches)
