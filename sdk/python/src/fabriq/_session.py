"""A client's life: through forks, garbage collection and the end of the program."""

from __future__ import annotations

import atexit
import logging
import os
import re
import sys
import time
import weakref
from typing import Any

from . import _values
from ._cluster import Request
from ._engine import Engine
from ._errors import closed
from ._pending import Wait, block, outcome, run
from ._url import Url, find_url
from ._values import Duration

TIMEOUT = 15.0
TIMEOUT_MAX = 300.0
EXIT_WAIT = 5.0
NAME_MAX = 128

log = logging.getLogger("fabriq")

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_engines: set[Engine] = set()
# A parent's engines are kept, since their finalizers might take a lock that was held at the fork.
_inherited: list[Engine] = []


class Session:
    """What a client and all that came from it share. When the last of those is dropped, the engine is closed."""

    def __init__(self, url: Url, name: str | None, timeout: float, wait: Wait) -> None:
        self.wait = wait
        self._url = url
        self._name = name
        self._timeout = timeout
        self.engine = self._new_engine()
        _sessions.add(self)

    @staticmethod
    async def open(url: str | None, timeout: Duration, name: str | None, wait: Wait) -> Session:
        limit = _values.seconds("the timeout", timeout, 0.001, TIMEOUT_MAX)
        session = Session(Url.parse(find_url() if url is None else url), name, limit, wait)
        runtime = session.engine.runtime
        greeting = runtime.spawn(session.engine.cluster.learn_members())
        try:
            await outcome(greeting, wait)
        except BaseException:
            runtime.cancel(greeting)
            session.engine.close()
            raise
        return session

    def open_engine(self) -> Engine:
        if self.engine.is_closed:
            raise closed()
        return self.engine

    async def call(self, request: Request) -> Any:
        engine = self.open_engine()
        return await outcome(engine.runtime.spawn(engine.cluster.call(request)), self.wait)

    async def close(self) -> None:
        self.engine.close()
        await self.wait(self.engine.runtime.stopped)

    def restart_after_fork(self) -> None:
        parents = self.engine
        self.engine = self._new_engine()
        self.engine.cluster.nodes.candidates = parents.cluster.nodes.candidates
        if parents.is_closed:
            self.engine.close()

    def __del__(self) -> None:
        self.engine.close()

    def __repr__(self) -> str:
        return ",".join(map(str, self._url.addresses))

    def _new_engine(self) -> Engine:
        name = self._name or f"{os.path.basename(sys.argv[0]) or 'python'} (pid {os.getpid()})"
        engine = Engine(self._url, re.sub("[^ -~]", "?", name)[:NAME_MAX], self._timeout)
        _engines.add(engine)
        engine.runtime.stopped._then(lambda: _engines.discard(engine))
        return engine


def _close_all() -> None:
    deadline = time.monotonic() + EXIT_WAIT
    engines = _engines.copy()
    for engine in engines:
        engine.close()
    for engine in engines:
        run(block(engine.runtime.stopped, max(deadline - time.monotonic(), 0)))
        if not engine.runtime.stopped.done():
            log.warning("the program ends with requests that the cluster has not confirmed")


def _leave_the_parent() -> None:
    while _engines:
        _inherited.append(_engines.pop())
        _inherited[-1].disown()
    for session in list(_sessions):
        session.restart_after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parent)
