import { randomUUID } from "node:crypto";

import { ignore } from "../error.js";
import type { Seconds } from "../limits.js";
import { type Reply, Unanswered } from "./connections.js";
import { type Call, claim, type PopOrder, type Popped, State } from "./protocol.js";
import { type Page, Renewer } from "./renewer.js";
import type { Transport } from "./transport.js";

/** A long wait is made of polls, so that a frozen node is noticed. */
const POLL_MAX: Seconds = 5;
/** What was taken ahead goes back if it has not been handed out after this long. */
const AHEAD_MS_MAX = 100;

interface Leased {
  receipt: string;
  lease_ms: number;
}

/** Takes messages, and keeps their leases from the moment that they arrive. */
export class Leases {
  readonly #renewers = new Map<string, Renewer>();
  readonly #returns = new Set<Promise<void>>();

  constructor(private readonly transport: Transport) {}

  /** Gives nothing if the wait ends or `signal` is aborted. */
  async pop(order: PopOrder, signal: AbortSignal): Promise<Popped | undefined> {
    const { queue, max, lease, prefetch } = order;
    const until = performance.now() + order.wait * 1000;
    const call: Call = { method: "POST", path: `queues/${queue}/pop`, repetition: "read" };
    const cancels: Promise<void>[] = [];
    let key = "";
    let json = "";
    const prepare = async () => {
      const wait = Math.min(Math.max(Math.ceil(until - performance.now()) / 1000, 0), POLL_MAX);
      // The queue may look empty until what a lost reply held is back.
      if (wait === 0) await Promise.all(cancels.splice(0));
      key = randomUUID();
      return { call: { ...call, idempotencyKey: key, body: JSON.stringify({ max, wait, lease, prefetch }) }, wait };
    };
    const observe = (outcome: Reply | Unanswered) => {
      const mayHaveLeased = outcome instanceof Unanswered ? outcome.mayHaveArrived : outcome.status >= 500;
      if (mayHaveLeased) cancels.push(this.#giveBack(queue, "cancel", { pop: key }));
      else if ("text" in outcome) json = outcome.text;
    };
    try {
      do {
        const { messages } = (await this.transport.send(call, { signal, prepare, observe })) as { messages: Leased[] };
        if (messages.length > 0) return { json, states: this.#hold(order, messages) };
      } while (performance.now() < until || cancels.length > 0);
    } catch (error) {
      if (!signal.aborted) throw error;
      await Promise.all(cancels);
    }
    return undefined;
  }

  /** Waits for what is being given back. */
  async flush(): Promise<void> {
    await Promise.all(this.#returns);
  }

  close(): void {
    this.#renewers.forEach((renewer) => renewer.stop());
  }

  #hold({ queue, needed }: PopOrder, messages: Leased[]): Int32Array {
    const states = new Int32Array(new SharedArrayBuffer(messages.length * Int32Array.BYTES_PER_ELEMENT));
    const page = { receipts: messages.map((message) => message.receipt), states };
    const leaseMs = Math.min(...messages.map((message) => message.lease_ms));
    const name = `${queue} ${leaseMs}`;
    let renewer = this.#renewers.get(name);
    if (!renewer) {
      renewer = new Renewer(this.transport, queue, leaseMs, () => this.#renewers.delete(name));
      this.#renewers.set(name, renewer);
    }
    renewer.add(page);
    if (messages.length > needed) setTimeout(() => this.#releaseSurplus(queue, page, needed), AHEAD_MS_MAX);
    return states;
  }

  #releaseSurplus(queue: string, page: Page, needed: number): void {
    const receipts = page.receipts.filter((_, index) => index >= needed && claim(page.states, index, State.ENDED));
    if (receipts.length > 0) void this.#giveBack(queue, "release", { receipts });
  }

  /** If this fails, the leases run out instead. */
  #giveBack(queue: string, action: "cancel" | "release", json: { pop?: string; receipts?: string[] }): Promise<void> {
    const path = `queues/${queue}/${action}`;
    const items = json.receipts?.length;
    const sent = this.transport
      .send({ method: "POST", path, body: JSON.stringify(json), repetition: "remembered", items })
      .then(ignore, ignore)
      .finally(() => this.#returns.delete(sent));
    this.#returns.add(sent);
    return sent;
  }
}
