"""Taking messages one by one from a buffer that is kept filled."""

from __future__ import annotations

from . import _values
from ._delivery import AsyncDelivery, Delivery
from ._fetcher import Fetcher
from ._leases import Lease
from ._pending import Pacer, blocking, run
from ._session import Session
from ._values import Duration


class BaseConsumer:
    def __init__(self, session: Session, fetcher: Fetcher) -> None:
        self._session = session
        self._fetcher = fetcher
        self._pacer = Pacer(session.wait)

    async def _take(self, wait: Duration | None) -> Lease | None:
        timeout = None if wait is None else _values.seconds("the wait", wait)
        await self._pacer.give_way()
        return await self._fetcher.take(self._session.wait, timeout)

    def __del__(self) -> None:
        self._fetcher.close_soon()


class AsyncConsumer(BaseConsumer):
    """Iterates over deliveries until it is closed. After an error it can be used on."""

    async def receive(self, wait: Duration | None = None) -> AsyncDelivery | None:
        """The next delivery, or None if the consumer is closed, or none reaches it within `wait`."""
        lease = await self._take(wait)
        return AsyncDelivery(self._session, lease) if lease else None

    async def close(self) -> None:
        """Gives back what is buffered, with no attempt spent. Deliveries that were handed out stay valid."""
        self._fetcher.close()
        await self._fetcher.wait_closed(self._session.wait)

    def __aiter__(self) -> AsyncConsumer:
        return self

    async def __anext__(self) -> AsyncDelivery:
        if delivery := await self.receive():
            return delivery
        raise StopAsyncIteration

    async def __aenter__(self) -> AsyncConsumer:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Consumer(BaseConsumer):
    """Iterates over deliveries until it is closed, which any thread may do. After an error it can be used on."""

    def receive(self, wait: Duration | None = None) -> Delivery | None:
        """The next delivery, or None if the consumer is closed, or none reaches it within `wait`."""
        lease = run(self._take(wait))
        return Delivery(self._session, lease) if lease else None

    close = blocking(AsyncConsumer.close)

    def __iter__(self) -> Consumer:
        return self

    def __next__(self) -> Delivery:
        if delivery := self.receive():
            return delivery
        raise StopIteration

    def __enter__(self) -> Consumer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
