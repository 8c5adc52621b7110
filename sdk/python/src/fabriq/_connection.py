"""One HTTP/1.1 connection to a node, over TLS."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
from collections.abc import MutableSet
from contextlib import suppress
from typing import Any

from . import _pin
from ._pending import Pending
from ._url import Address

IDLE_MAX = 60.0  # A node closes a connection after 75 s.
READ_BYTES = 1 << 18
REPLY_BYTES_MAX = 1 << 28


class AnotherCluster(OSError):
    """The peer does not have the key that the URL pins."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._transport = writer.transport
        self._writer = writer
        self._used_at = time.monotonic()
        self._watchdog: asyncio.TimerHandle | None = None
        self._has_timed_out = False

    @staticmethod
    async def open(address: Address, fingerprint: bytes, sockets: MutableSet[socket.socket]) -> Connection:
        """Returns only a connection to the pinned cluster. Its socket is entered in `sockets`."""
        sock = await _dial(address, sockets)
        reader, writer = await asyncio.open_connection(
            sock=sock, ssl=_pin.tls_context(), server_hostname=_pin.server_name(fingerprint), limit=READ_BYTES
        )
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        if _pin.fingerprint(certificate or b"") != fingerprint:
            writer.transport.abort()
            raise AnotherCluster("it is a node of another cluster, or the URL's ca is wrong")
        return Connection(reader, writer)

    def is_usable(self) -> bool:
        is_closed = self._transport.is_closing() or self._reader.at_eof()
        return not is_closed and time.monotonic() - self._used_at < IDLE_MAX

    def close(self) -> None:
        if not self._transport.is_closing():
            self._transport.abort()

    async def exchange(self, request: bytes, patience: float) -> tuple[int, bytes]:
        """Gives the reply's status and body, or raises `OSError` once the node has been silent for `patience`."""
        try:
            self._watch(patience)
            self._writer.write(request)
            return await self._read_reply(patience)
        except (EOFError, ValueError, IndexError, asyncio.LimitOverrunError) as error:
            self.close()
            if self._has_timed_out:
                raise TimeoutError from None
            raise ConnectionError("the connection ended before a whole reply") from error
        except BaseException:
            self.close()
            raise
        finally:
            self._used_at = time.monotonic()
            self._watch(None)

    async def _read_reply(self, patience: float) -> tuple[int, bytes]:
        status, *lines = (await self._reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
        headers = {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        body = bytearray()
        if headers.get(b"transfer-encoding") == b"chunked":
            while size := int((await self._reader.readline()).partition(b";")[0], 16):
                await self._read_into(body, size, patience)
                await self._reader.readexactly(2)
            while await self._reader.readuntil(b"\r\n") != b"\r\n":
                pass
        else:
            await self._read_into(body, int(headers.get(b"content-length", 0)), patience)
        if headers.get(b"connection") == b"close":
            self.close()
        return int(status.split()[1]), bytes(body)

    async def _read_into(self, body: bytearray, size: int, patience: float) -> None:
        end = len(body) + size
        if end > REPLY_BYTES_MAX:
            raise ConnectionError("the reply is too large")
        while len(body) < end:
            self._watch(patience)
            if not (piece := await self._reader.read(end - len(body))):
                raise EOFError
            body += piece

    def _watch(self, patience: float | None) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = None if patience is None else asyncio.get_running_loop().call_later(patience, self._time_out)

    def _time_out(self) -> None:
        self._has_timed_out = True
        self.close()


async def _dial(address: Address, sockets: MutableSet[socket.socket]) -> socket.socket:
    failure = OSError("the name has no address")
    for family, kind, protocol, _, place in await _resolve(address):
        try:
            return await _connect(socket.socket(family, kind, protocol), place, sockets)
        except OSError as error:
            failure = error
    raise failure


async def _connect(sock: socket.socket, place: Any, sockets: MutableSet[socket.socket]) -> socket.socket:
    sockets.add(sock)
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, place)
    except BaseException:
        sock.close()
        raise
    return sock


async def _resolve(address: Address) -> list[Any]:
    """Not on the loop's executor, which takes no work once the program is ending, and holds up its end."""
    with suppress(OSError, UnicodeError):
        return socket.getaddrinfo(*address, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    found: Pending[list[Any]] = Pending()

    def look_up() -> None:
        try:
            found._resolve(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            found._resolve(OSError(str(error)))

    try:
        threading.Thread(target=look_up, name="fabriq-resolver", daemon=True).start()
    except RuntimeError:  # The interpreter is ending.
        look_up()
    return await found
