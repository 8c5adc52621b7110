"""The nodes that a client may use, the one that it uses now, and its idle connections to that one."""

from __future__ import annotations

import asyncio
import random
import socket
import weakref
from collections.abc import Iterable

from ._connection import Connection
from ._url import Address, Url

IDLE_CONNECTIONS_MAX = 32


class Nodes:
    def __init__(self, url: Url) -> None:
        self.current = random.choice(url.addresses)
        self.candidates = list(url.addresses)
        self._url = url
        self._idle: list[Connection] = []
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def learn(self, members: Iterable[str]) -> None:
        addresses = filter(None, map(Address.parse, members))
        self.candidates = list(dict.fromkeys([*self._url.addresses, *addresses]))

    def leave(self, address: Address) -> None:
        """Moves on from a node that failed, unless another call has done so already."""
        if address == self.current:
            position = self.candidates.index(address) + 1 if address in self.candidates else 0
            self.current = self.candidates[position % len(self.candidates)]
            self.close_idle()

    async def connect(self, patience: float) -> Connection:
        """A connection to the node that is current when this is called."""
        while self._idle:
            connection = self._idle.pop()
            if connection.is_usable():
                return connection
            connection.close()
        opening = asyncio.create_task(Connection.open(self.current, self._url.fingerprint, self._sockets))
        try:
            # Before Python 3.12, `wait_for` can swallow a cancellation.
            done, _ = await asyncio.wait([opening], timeout=patience)
            if not done:
                raise TimeoutError
        except BaseException:
            opening.cancel()
            opening.add_done_callback(_discard)
            raise
        return opening.result()

    def keep(self, address: Address, connection: Connection) -> None:
        if address == self.current and len(self._idle) < IDLE_CONNECTIONS_MAX:
            self._idle.append(connection)
        else:
            connection.close()

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def disown(self) -> None:
        """Closes a forked child's copies of the sockets, with no word to the nodes."""
        for sock in list(self._sockets):
            sock.close()


def _discard(opening: asyncio.Task[Connection]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result().close()
