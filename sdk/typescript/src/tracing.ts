// W3C trace context in message headers, with spans if the program has set up OpenTelemetry.

import { AsyncLocalStorage } from "node:async_hooks";

import type * as OpenTelemetry from "@opentelemetry/api";

import { FabriqError, ignore, reasonOf } from "./error.js";

export type TraceHeaders = { traceparent: string; tracestate?: string };

const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(?:$|-)/;

/** The context of the task that is running. It is switched on only by the first message that has one. */
const running = new AsyncLocalStorage<TraceHeaders | undefined>();
let api: typeof OpenTelemetry | undefined;
let loading: Promise<void> | undefined;

export function loadTracing(): Promise<void> {
  return (loading ??= import("@opentelemetry/api").then((loaded) => void (api = loaded), ignore));
}

/** Looked up each time, since the program may register its provider after it has connected. */
function tracer(): OpenTelemetry.Tracer | undefined {
  const provider = api?.trace.getTracerProvider() as OpenTelemetry.ProxyTracerProvider | undefined;
  return provider?.getDelegateTracer ? provider.getDelegateTracer("fabriq") : provider?.getTracer("fabriq");
}

export function traceOf(headers: Readonly<Record<string, unknown>> | undefined): TraceHeaders | undefined {
  const traceparent = headers?.traceparent;
  const tracestate = headers?.tracestate;
  if (typeof traceparent !== "string") return undefined;
  return typeof tracestate === "string" ? { traceparent, tracestate } : { traceparent };
}

function headersOf(span: OpenTelemetry.Span | undefined): TraceHeaders | undefined {
  const context = span?.spanContext();
  if (!context || !api?.isSpanContextValid(context)) return undefined;
  const traceparent = `00-${context.traceId}-${context.spanId}-${context.traceFlags.toString(16).padStart(2, "0")}`;
  return traceOf({ traceparent, tracestate: context.traceState?.serialize() || undefined });
}

function contextOf({ ROOT_CONTEXT, trace, createTraceState }: typeof OpenTelemetry, headers?: TraceHeaders) {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(headers?.traceparent ?? "") ?? [];
  if (!traceId || !spanId || !flags) return ROOT_CONTEXT;
  const traceFlags = parseInt(flags, 16);
  const traceState = headers?.tracestate ? createTraceState(headers.tracestate) : undefined;
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags, traceState, isRemote: true });
}

/** The sending or the processing of one message. */
export class Operation {
  /** What the messages that it creates carry. */
  readonly headers: TraceHeaders | undefined;
  readonly #span: OpenTelemetry.Span | undefined;

  /** Gives nothing if there is no trace to join and no tracer. */
  static send(target: string, own: TraceHeaders | undefined): Operation | undefined {
    const parent = own ?? headersOf(api?.trace.getActiveSpan()) ?? running.getStore();
    return parent || tracer() ? new Operation("send", target, parent) : undefined;
  }

  constructor(type: "send" | "process", destination: string, parent: TraceHeaders | undefined) {
    const started = tracer();
    if (api && started) {
      const attributes = {
        "messaging.system": "fabriq",
        "messaging.operation.name": type,
        "messaging.operation.type": type,
        "messaging.destination.name": destination,
      };
      const kind = type === "send" ? api.SpanKind.PRODUCER : api.SpanKind.CONSUMER;
      this.#span = started.startSpan(`${type} ${destination}`, { kind, attributes }, contextOf(api, parent));
    }
    this.headers = headersOf(this.#span) ?? parent;
  }

  /** Calls `action` with this as the current context. */
  run<T>(action: () => T): T {
    if (!this.headers && !running.getStore()) return action();
    const inner = () => running.run(this.headers, action);
    return api && this.#span ? api.context.with(api.trace.setSpan(api.ROOT_CONTEXT, this.#span), inner) : inner();
  }

  fail(error: unknown): void {
    if (!api || !this.#span) return;
    const type = error instanceof FabriqError ? error.kind : error instanceof Error ? error.name : "_OTHER";
    this.#span.setAttribute("error.type", type);
    this.#span.setStatus({ code: api.SpanStatusCode.ERROR, message: reasonOf(error) });
  }

  end(messageId?: string): void {
    if (messageId) this.#span?.setAttribute("messaging.message.id", messageId);
    this.#span?.end();
  }
}
