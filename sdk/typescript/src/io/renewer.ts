import { ignore } from "../error.js";
import { ITEMS_MAX, TIMEOUT_MAX } from "../limits.js";
import { type Call, type Result, State } from "./protocol.js";
import { PATIENCE_MS, type Transport } from "./transport.js";

const PATIENCE_MS_MIN = 500;
const PRUNE_MS = 200;

/** The messages of one pop. */
export interface Page {
  receipts: string[];
  states: Int32Array;
}

interface Held {
  page: Page;
  index: number;
}

/** Renews all that a client holds of one queue under leases of one length, until it holds none. */
export class Renewer {
  readonly #timer: NodeJS.Timeout;
  #pages: Page[] = [];
  #pruneAt = 0;

  constructor(
    private readonly transport: Transport,
    private readonly queue: string,
    private readonly leaseMs: number,
    private readonly onStop: () => void,
  ) {
    this.#timer = setInterval(() => this.#renewAll(), leaseMs / 3);
  }

  add(page: Page): void {
    if (performance.now() >= this.#pruneAt) this.#prune();
    this.#pages.push(page);
  }

  stop(): void {
    clearInterval(this.#timer);
    this.onStop();
  }

  #prune(): void {
    this.#pages = this.#pages.filter((page) => page.receipts.some((_, index) => isHeld({ page, index })));
    this.#pruneAt = performance.now() + PRUNE_MS;
  }

  #renewAll(): void {
    this.#prune();
    if (this.#pages.length === 0) return this.stop();
    const held = this.#pages.flatMap((page) => page.receipts.map((_, index) => ({ page, index })).filter(isHeld));
    for (let first = 0; first < held.length; first += ITEMS_MAX) {
      this.#renew(held.slice(first, first + ITEMS_MAX)).catch(ignore);
    }
  }

  async #renew(held: Held[]): Promise<void> {
    const lease = this.leaseMs / 1000;
    const call: Call = {
      method: "POST",
      path: `queues/${this.queue}/renew`,
      body: JSON.stringify({ receipts: held.map(({ page, index }) => page.receipts[index]), lease }),
      repetition: "remembered",
      items: held.length,
      timeout: Math.min(Math.max(lease, 1), TIMEOUT_MAX),
    };
    // Two thirds of the lease are left, in which to get past a node that is frozen.
    const patienceMs = Math.min(Math.max(this.leaseMs / 8, PATIENCE_MS_MIN), PATIENCE_MS);
    const results = (await this.transport.send(call, { patienceMs })) as Result[];
    held.forEach(({ page, index }, position) => {
      const error = results[position]?.error;
      if (error?.lease_lost || error?.code === "not_found") Atomics.store(page.states, index, State.ENDED);
    });
  }
}

function isHeld({ page, index }: Held): boolean {
  return Atomics.load(page.states, index) !== State.ENDED;
}
