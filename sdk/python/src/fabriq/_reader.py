"""Reading a retained topic."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import datetime

from . import _values
from ._cluster import Json
from ._cursor import Cursor
from ._errors import Error
from ._message import HeaderValue, read_header
from ._pending import blocking, run
from ._session import Session
from ._values import Duration


class Record:
    """What a retained topic keeps of a message."""

    __slots__ = ("_record", "offset", "partition")

    def __init__(self, record: Json) -> None:
        self.partition: int = record["partition"]
        self.offset: int = record["offset"]
        self._record = record

    @property
    def id(self) -> str:
        """What its push returned. It is unique within the topic."""
        return f"{self.partition}-{self.offset}-0"

    @property
    def time(self) -> datetime:
        """When it was stored, or the time that a Kafka producer gave it."""
        return _values.read_time(self._record["time"])

    @property
    def body(self) -> bytes:
        return _values.read_bytes(self._record, "body")

    @property
    def text(self) -> str:
        """The body as UTF-8. It raises `UnicodeDecodeError` if the body is not that."""
        return self.body.decode()

    @property
    def key(self) -> str | None:
        """It has U+FFFD for what is not UTF-8, which a Kafka producer's key need not be."""
        return self._record.get("key")

    @property
    def key_bytes(self) -> bytes | None:
        return None if self.key is None else _values.read_bytes(self._record, "key")

    @property
    def headers(self) -> dict[str, HeaderValue]:
        """A value is bytes if it is not UTF-8, and a list if its name is repeated."""
        return {name: read_header(value) for name, value in self._record["headers"].items()}

    def __repr__(self) -> str:
        return f"<Record {self.offset} of partition {self.partition}>"


class BaseReader:
    def __init__(self, session: Session, cursor: Cursor) -> None:
        self._session = session
        self._cursor = cursor

    @property
    def positions(self) -> dict[int, int]:
        """Each of its partitions, with the offset that it reads next there. Another reader takes them as `offsets`."""
        return dict(self._cursor.positions)

    @property
    def is_at_end(self) -> bool:
        """Whether it has a `to`, and has reached it."""
        return self._cursor.is_at_end

    async def _read(self, seconds: float) -> list[Record]:
        return list(map(Record, await self._cursor.read(self._session.wait, time.monotonic() + seconds)))

    def __repr__(self) -> str:
        return f"<Reader of {self._cursor.topic}>"

    def __del__(self) -> None:
        self._cursor.close()


class AsyncReader(BaseReader):
    """Iterates over lists of records, until its end or until it is closed. A read that is cancelled loses none."""

    async def poll(self, wait: Duration = 0) -> list[Record]:
        """The next records, or none if none come within `wait`. Each partition's come in order, with no gap.

        In a group, a read says that the reader has finished with what it got before, so commit first.
        """
        return await self._read(_values.seconds("the wait", wait))

    async def commit(self, through: Iterable[Record] | None = None) -> None:
        """Stores its positions as the group's offsets, or only up to and including these records in their partitions.

        It raises `lease_lost` if another reader has one of the partitions by now. The reader can be used on.
        """
        offsets = self._cursor.positions
        if through is not None:
            offsets = dict(sorted((record.partition, record.offset + 1) for record in through))
        await self._session.call(self._cursor.commit(offsets))

    async def close(self) -> None:
        """Ends a read that waits, and gives its partitions to the group's other readers. It commits nothing."""
        self._cursor.close()
        await self._cursor.wait_closed(self._session.wait)

    def __aiter__(self) -> AsyncReader:
        return self

    async def __anext__(self) -> list[Record]:
        if records := await self._read(math.inf):
            return records
        raise StopAsyncIteration

    async def __aenter__(self) -> AsyncReader:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await _close_after(self, error_type)


class Reader(BaseReader):
    """Iterates over lists of records, until its end or until it is closed, which any thread may do."""

    poll = blocking(AsyncReader.poll)
    commit = blocking(AsyncReader.commit)
    close = blocking(AsyncReader.close)

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> list[Record]:
        if records := run(self._read(math.inf)):
            return records
        raise StopIteration

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        run(_close_after(self, error_type))


async def _close_after(reader: BaseReader, error_type: object) -> None:
    """A failure to leave does not replace the error that ended the block."""
    reader._cursor.close()
    try:
        await reader._cursor.wait_closed(reader._session.wait)
    except Error:
        if error_type is None:
            raise
