import {
  type Bytes, decodeBytes, decodeHeaders, encodeBytes, encodeHeaders, type Headers, type ReceivedHeaders,
  type WireHeaders,
} from "./bytes.js";
import { invalid } from "./error.js";
import {
  BODY_BYTES_MAX, checkDate, checkInteger, checkLabel, checkName, checkSeconds, checkSize, DELAY_MAX, ITEMS_MAX,
  type Seconds,
} from "./limits.js";
import { decodeChange, type RowChange, type WireChange } from "./row.js";
import type { TraceHeaders } from "./tracing.js";

export interface PushOptions {
  /** A key's messages are delivered in order, one at a time. */
  key?: string;
  /** In place of the queue's own delay. */
  delay?: Seconds;
  /** The delay as a time, by this machine's clock. */
  at?: Date;
  /** From 0, the default, to 255. */
  priority?: number;
  /** A repeat with the same key and id, within the queue's window, is confirmed and not stored. */
  dedupId?: string;
  /** Tenants with a backlog take turns. */
  tenant?: string;
  headers?: Headers;
}

/** A message that is pushed as its input is finished. */
export interface Output extends PushOptions {
  /** A queue or topic. */
  to: string;
  body: Bytes;
}

/** Where a dead letter came from. */
export interface Origin {
  queue: string;
  attempts: number;
  error: string;
}

export interface WireMessage {
  id: string;
  body: string;
  body_base64?: string;
  key: string | null;
  attempt: number;
  priority: number;
  headers: WireHeaders;
  stored_at: string;
  tenant?: string;
  origin?: Origin;
  receipt: string;
  lease: number;
  progress: number;
  needs_start?: boolean;
  change?: WireChange;
}

/** Checks every limit. `trace` is added unless the message has a trace context of its own. */
export function encodeMessage(body: Bytes, options: PushOptions, trace?: TraceHeaders): Record<string, unknown> {
  const { key, delay, at, priority, dedupId, tenant, headers } = options;
  const message = encodeBytes("body", body, BODY_BYTES_MAX);
  if (key !== undefined) message.key = checkLabel("the key", key);
  if (dedupId !== undefined) message.dedup_id = checkLabel("the deduplication id", dedupId);
  if (tenant !== undefined) message.tenant = checkLabel("the tenant", tenant);
  if (priority !== undefined) message.priority = checkInteger("the priority", priority, 0, 255);
  if (at !== undefined && delay !== undefined) throw invalid("a message has a delay or a time, not both");
  const wait = at === undefined ? delay : Math.max(checkDate("the time", at).getTime() - Date.now(), 0) / 1000;
  if (wait !== undefined) message.delay = checkSeconds("the delay", wait, 0, DELAY_MAX);
  if (headers || trace) message.headers = encodeHeaders(headers ?? {}, headers?.traceparent ? undefined : trace);
  return message;
}

export function encodeOutputs(outputs: Iterable<Output>, trace: TraceHeaders | undefined): object[] {
  const encoded = [];
  for (const output of outputs) {
    encoded.push({ to: checkName(output?.to), ...encodeMessage(output.body, output, trace) });
    checkSize("the list of outputs", encoded.length, ITEMS_MAX, "messages");
  }
  return encoded;
}

/** A message as a consumer has it. */
export class Message {
  /** The same in every delivery, so it can serve as an idempotency key. */
  readonly id: string;
  readonly key: string | undefined;
  /** 1 for the first delivery. */
  readonly attempt: number;
  readonly priority: number;
  readonly tenant: string | undefined;
  readonly origin: Origin | undefined;
  /** A fencing token: for one message it rises with each delivery. */
  readonly lease: number;
  /** That of the last part pushed before this delivery, or 0. */
  readonly progress: number;
  readonly #wire: WireMessage;
  #body: Buffer | undefined;
  #headers: ReceivedHeaders | undefined;

  /** @internal */
  constructor(wire: WireMessage) {
    this.id = wire.id;
    this.key = wire.key ?? undefined;
    this.attempt = wire.attempt;
    this.priority = wire.priority;
    this.tenant = wire.tenant;
    this.origin = wire.origin;
    this.lease = wire.lease;
    this.progress = wire.progress;
    this.#wire = wire;
  }

  get body(): Buffer {
    return (this.#body ??= decodeBytes(this.#wire.body, this.#wire.body_base64));
  }

  /** The body as UTF-8, with U+FFFD for what is not. */
  get text(): string {
    return this.#wire.body_base64 === undefined ? this.#wire.body : this.body.toString();
  }

  get headers(): ReceivedHeaders {
    return (this.#headers ??= decodeHeaders(this.#wire.headers));
  }

  get storedAt(): Date {
    return new Date(this.#wire.stored_at);
  }

  /** What happened to a row, if this is from a table's change queue. */
  get change(): RowChange | undefined {
    return this.#wire.change && decodeChange(this.#wire.change);
  }
}
