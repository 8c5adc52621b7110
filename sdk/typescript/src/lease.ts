import { type FabriqError, ignore, invalid, reasonOf } from "./error.js";
import { claim, type Popped, State } from "./io/protocol.js";
import { checkInteger, checkSeconds, DELAY_MAX, ERROR_BYTES_MAX, type Seconds } from "./limits.js";
import type { Link } from "./link.js";
import { encodeOutputs, type Output, type WireMessage } from "./message.js";
import type { Outbox } from "./outbox.js";
import { type TraceHeaders, traceOf } from "./tracing.js";

/** Where leases come from, and who hears of their ends. */
export interface Source {
  link: Link;
  outbox: Outbox;
  queue: string;
  /** The program is done with a message. */
  onSettling?(): void;
  /** So is the cluster. */
  onEnded?(): void;
}

/** The hold on one message. The I/O thread renews it until it has ended. No settlement need be awaited. */
export class Lease {
  /** What its outputs inherit. */
  trace: TraceHeaders | undefined;
  /** Why the cluster refused a part. */
  refusal: FabriqError | undefined;
  #isSettled = false;

  static all(source: Source, popped: Popped | undefined): Lease[] {
    if (!popped) return [];
    const { messages } = JSON.parse(popped.json) as { messages: WireMessage[] };
    return messages.map((message, index) => new Lease(source, message, popped.states, index));
  }

  private constructor(
    private readonly source: Source,
    readonly message: WireMessage,
    private readonly states: Int32Array,
    private readonly index: number,
  ) {
    this.trace = traceOf(message.headers);
  }

  /** False if the lease was lost or given back while the message lay in the buffer. */
  handOut(): boolean {
    return claim(this.states, this.index, State.HANDED_OUT);
  }

  start(): Promise<void> {
    return this.#send("start");
  }

  ack(): Promise<void> {
    return this.#settle(() => this.#send("ack"));
  }

  release(): Promise<void> {
    return this.#settle(() => this.#send("release"));
  }

  nack(reason: unknown, delay?: Seconds): Promise<void> {
    return this.#settle(() => {
      if (delay !== undefined) checkSeconds("the delay", delay, 0, DELAY_MAX);
      return this.#nack(reason, delay);
    });
  }

  ackAndPush(outputs: Iterable<Output>): Promise<void> {
    return this.#settle(() => {
      const encoded = encodeOutputs(outputs, this.trace);
      if (encoded.length === 0) return this.#send("ack");
      const json = JSON.stringify({ receipt: this.message.receipt, outputs: encoded });
      return this.#send("ack-and-push", json).catch((error: FabriqError) => {
        if (error.kind === "invalid" || error.kind === "too_large") return this.#fail(error);
        throw error;
      });
    });
  }

  async pushPart(progress: number, outputs: Iterable<Output>): Promise<void> {
    if (this.#isSettled) throw invalid("the message is already settled");
    checkInteger("the progress", progress, 1, Number.MAX_SAFE_INTEGER);
    const part = { receipt: this.message.receipt, progress, outputs: encodeOutputs(outputs, this.trace) };
    await this.source.link.json("POST", `queues/${this.source.queue}/push-part`, part).catch((error: FabriqError) => {
      this.refusal = error;
      throw error;
    });
  }

  /** Lets the lease run out, unless it is being settled. */
  abandon(): void {
    if (this.#isSettled) return;
    this.#isSettled = true;
    this.source.onSettling?.();
    this.#end();
  }

  #settle(send: () => Promise<void>): Promise<void> {
    if (this.#isSettled) {
      const refusal = Promise.reject(invalid("the message is already settled"));
      refusal.catch(ignore);
      return refusal;
    }
    this.#isSettled = true;
    let sent;
    try {
      sent = send();
    } catch (error) {
      sent = this.#fail(error);
    }
    this.source.onSettling?.();
    // This also handles the rejection, for a caller who never looks.
    const end = () => this.#end();
    sent.then(end, end);
    return sent;
  }

  /** What was asked cannot be done, and would be asked again, so the attempt counts as failed. */
  async #fail(error: unknown): Promise<never> {
    await this.#nack(error).catch(ignore);
    throw error;
  }

  #nack(reason: unknown, delay?: Seconds): Promise<void> {
    const error = reasonOf(reason).slice(-ERROR_BYTES_MAX).toWellFormed();
    return this.#send("nack", undefined, `${JSON.stringify({ error, delay }).slice(1, -1)},`);
  }

  #send(action: string, item?: string, members?: string): Promise<void> {
    const { outbox, queue } = this.source;
    const json = item ?? JSON.stringify(this.message.receipt);
    return new Promise((resolve, reject) => {
      const list = item === undefined ? "receipts" : "items";
      outbox.add(`queues/${queue}/${action}`, list, { json, members, resolve: () => resolve(), reject });
    });
  }

  #end(): void {
    Atomics.store(this.states, this.index, State.ENDED);
    this.source.onEnded?.();
  }
}
