"""The client of fabriq, a replicated work queue. Start with `connect`, or for asyncio with `aio.connect`."""

from . import aio
from ._client import Client, connect
from ._consumer import Consumer
from ._delivery import Delivery
from ._errors import Error, ErrorKind
from ._ledger import WorkReport
from ._message import Message, Outputs
from ._pending import Pending
from ._producer import Producer
from ._reader import Reader, Record
from ._rows import Change, Page, Row, Watch, Written
from ._table import Table
from ._task import Origin, Task
from ._values import Position

__all__ = [
    "Change",
    "Client",
    "Consumer",
    "Delivery",
    "Error",
    "ErrorKind",
    "Message",
    "Origin",
    "Outputs",
    "Page",
    "Pending",
    "Position",
    "Producer",
    "Reader",
    "Record",
    "Row",
    "Table",
    "Task",
    "Watch",
    "WorkReport",
    "Written",
    "aio",
    "connect",
]
