"""W3C trace context in message headers, and spans where the program has set up OpenTelemetry."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ._errors import Error
from ._pending import Pending

Trace = dict[str, str]

current: ContextVar[Trace | None] = ContextVar("fabriq.trace", default=None)
"""That of the message which is being processed."""


def read_trace(headers: Mapping[str, object]) -> Trace | None:
    if not isinstance(parent := headers.get("traceparent"), str):
        return None
    state = headers.get("tracestate")
    return {"traceparent": parent, "tracestate": state} if isinstance(state, str) else {"traceparent": parent}


class Spans:
    """OpenTelemetry's messaging conventions."""

    def __init__(self, api: Any, provider: Any) -> None:
        self._api = api
        self._tracer = provider.get_tracer("fabriq")
        w3c = importlib.import_module("opentelemetry.trace.propagation.tracecontext")
        self._propagator = w3c.TraceContextTextMapPropagator()

    def send(self, queue: str, own: Trace | None) -> tuple[Any, Trace | None]:
        """Starts a span, under the message's own context if it has one. Gives it, and its context."""
        parent = self._propagator.extract(own) if own else None
        kind = self._api.SpanKind.PRODUCER
        span = self._tracer.start_span(f"send {queue}", parent, kind, _attributes("send", queue))
        return span, self._context_of(span)

    def end_send(self, span: Any, pushed: Pending[str]) -> None:
        if error := pushed.error():
            span.set_attribute("error.type", error.kind if isinstance(error, Error) else type(error).__name__)
            span.set_status(self._api.Status(self._api.StatusCode.ERROR, str(error)))
        else:
            span.set_attribute("messaging.message.id", pushed.result())
        span.end()

    @contextmanager
    def process(self, queue: str, message_id: str, trace: Trace | None) -> Iterator[Trace | None]:
        attributes = _attributes("process", queue) | {"messaging.message.id": message_id}
        parent = self._propagator.extract(trace or {})
        kind = self._api.SpanKind.CONSUMER
        with self._tracer.start_as_current_span(f"process {queue}", parent, kind, attributes) as span:
            try:
                yield self._context_of(span) or trace
            except Exception as error:
                span.set_attribute("error.type", type(error).__qualname__)
                raise

    def _context_of(self, span: Any) -> Trace | None:
        trace: Trace = {}
        self._propagator.inject(trace, self._api.set_span_in_context(span))
        return trace or None


def _attributes(operation: str, queue: str) -> dict[str, str]:
    return {
        "messaging.system": "fabriq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
    }


_spans: Spans | None = None


def spans() -> Spans | None:
    """None until the program has set a tracer provider. It never imports OpenTelemetry itself."""
    global _spans
    if _spans is None and (api := sys.modules.get("opentelemetry.trace")) and hasattr(api, "get_tracer_provider"):
        provider = api.get_tracer_provider()
        if not isinstance(provider, (api.ProxyTracerProvider, api.NoOpTracerProvider)):
            _spans = Spans(api, provider)
    return _spans
