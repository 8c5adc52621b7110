"""Settling a leased message."""

from __future__ import annotations

from contextlib import AbstractContextManager
from json import dumps

from . import _values
from ._cluster import Request
from ._errors import Error
from ._leases import Lease
from ._message import Outputs, encode_outputs
from ._pending import Pending, blocking, outcome
from ._session import Session
from ._task import Task, processing
from ._values import Duration


def finish(session: Session, task: Task, outputs: Outputs) -> Pending[None]:
    try:
        encoded = encode_outputs(outputs, task._trace) if outputs else ""
    except Error as error:
        refused: Pending[None] = Pending()
        session.engine.fail(task._lease, error, refused)
        return refused
    return session.engine.ack(task._lease, encoded)


class BaseDelivery(Task):
    __slots__ = ("_is_settled", "_session")

    def __init__(self, session: Session, lease: Lease) -> None:
        self._session = session
        self._is_settled = False
        super().__init__(lease)

    def ack_nowait(self, outputs: Outputs = ()) -> Pending[None]:
        """Starts `ack`, or with outputs `ack_and_push`. It is sent whether or not you wait for the result."""
        outputs = [(to, body) for to, body in outputs]
        self._claim()
        return finish(self._session, self, outputs)

    def process(self) -> AbstractContextManager[None]:
        """Runs a `with` block in the message's trace, and with OpenTelemetry in a span, as a worker runs a handler."""
        return processing(self)

    def _claim(self) -> None:
        # A node would confirm a second ack as a repeat of the first, and push none of its outputs.
        if self._is_settled:
            raise Error("invalid", "the delivery is settled already")
        self._is_settled = True

    def __del__(self) -> None:
        if not self._is_settled:
            self._lease.let_go()


class AsyncDelivery(BaseDelivery):
    """A message whose lease is renewed until it is settled. If it is dropped before that, the lease runs out."""

    __slots__ = ()

    async def ack(self) -> None:
        """Finishes the message. Once this has returned, it never comes again."""
        await outcome(self.ack_nowait(), self._session.wait)

    async def ack_and_push(self, outputs: Outputs) -> None:
        """Finishes the message and pushes each `(queue, body)`, in one step: all of it happens or none does.

        If an output is refused, the message returns with no attempt spent. If one is invalid, the message is nacked.
        """
        await outcome(self.ack_nowait(outputs), self._session.wait)

    async def push_part(self, progress: int, outputs: Outputs) -> None:
        """Pushes outputs ahead of the ack, if the lease holds and the message's `progress` is below this one."""
        head = f'"receipt":{dumps(self._message["receipt"])},"progress":{_values.integer("the progress", progress)}'
        body = f'{{{head},"outputs":[{encode_outputs(outputs, self._trace)}]}}'
        await self._session.call(Request("POST", f"queues/{self.queue}/push-part", body.encode()))

    async def nack(self, error: str = "", delay: Duration | None = None) -> None:
        """Says that this attempt failed. The message returns after `delay`, or else after the queue's back-off."""
        after = None if delay is None else _values.seconds("the delay", delay)
        self._claim()
        await outcome(self._session.engine.nack(self._lease, str(error), after), self._session.wait)

    async def release(self) -> None:
        """Gives the message back. It is ready at once, and no attempt is spent."""
        self._claim()
        await outcome(self._session.engine.release(self._lease), self._session.wait)


class Delivery(BaseDelivery):
    """A message whose lease is renewed until it is settled. If it is dropped before that, the lease runs out."""

    __slots__ = ()

    ack = blocking(AsyncDelivery.ack)
    ack_and_push = blocking(AsyncDelivery.ack_and_push)
    push_part = blocking(AsyncDelivery.push_part)
    nack = blocking(AsyncDelivery.nack)
    release = blocking(AsyncDelivery.release)
