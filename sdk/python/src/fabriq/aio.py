"""The asyncio API: the same calls as the plain one, awaited. All other types are in `fabriq`."""

from ._async_client import AsyncClient, connect
from ._consumer import AsyncConsumer
from ._delivery import AsyncDelivery
from ._producer import AsyncProducer
from ._reader import AsyncReader
from ._table import AsyncTable

__all__ = ["AsyncClient", "AsyncConsumer", "AsyncDelivery", "AsyncProducer", "AsyncReader", "AsyncTable", "connect"]
