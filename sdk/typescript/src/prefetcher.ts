import { setImmediate } from "node:timers/promises";

import { type FabriqError, ignore } from "./error.js";
import { Lease, type Source } from "./lease.js";
import { DELAY_MAX, ITEMS_MAX, type Seconds } from "./limits.js";

/** No more is fetched while this many settlements await their confirmation. */
const SETTLING_MAX = 8192;
/** A buffer can feed the program with no turn of the event loop, so one is forced this often. */
const TURN_MS = 5;

export interface Demand {
  /** The most to hold that is not yet settled. */
  limit: number;
  /** How many of those are worth holding however long they wait. */
  needed: number;
}

/** Keeps a buffer of one queue's messages filled, and the process alive, until it is closed. */
export class Prefetcher {
  readonly #source: Source;
  readonly #closing = new AbortController();
  readonly #sleepers: (() => void)[] = [];
  readonly #buffer: Lease[] = [];
  #unsettled = 0;
  #settling = 0;
  #fetch: Promise<void> | undefined;
  #closed: Promise<void> | undefined;
  #failure: FabriqError | undefined;
  #hasStarted = false;
  #turnAt = 0;

  constructor(source: Source, private readonly lease: Seconds | undefined, private readonly demand: Demand) {
    this.#source = {
      ...source,
      onSettling: () => {
        this.#unsettled--;
        this.#settling++;
        this.#fill();
      },
      onEnded: () => {
        this.#settling--;
        this.#fill();
      },
    };
    source.link.hold();
    this.#fill();
  }

  /** Whether the cluster has answered yet. */
  get hasStarted(): boolean {
    return this.#hasStarted;
  }

  /** Gives nothing once it is closed. After an error it may be called again. */
  async next(): Promise<Lease | undefined> {
    if (performance.now() >= this.#turnAt) await this.#yieldTurn();
    while (!this.#closing.signal.aborted) {
      const lease = this.#buffer.shift();
      if (lease) {
        if (lease.handOut() && (!lease.message.needs_start || (await this.#start(lease)))) return lease;
        lease.abandon();
      } else if (this.#failure) {
        const failure = this.#failure;
        this.#failure = undefined;
        throw failure;
      } else {
        this.#fill();
        await new Promise<void>((resolve) => this.#sleepers.push(resolve));
      }
    }
    return undefined;
  }

  /** Gives back the buffer, and whatever is on its way to it. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#closing.abort();
    this.#wake();
    await Promise.all([this.#releaseBuffer(), this.#fetch?.then(() => this.#releaseBuffer())]);
    this.#source.link.letGo();
  }

  #releaseBuffer(): Promise<unknown> {
    const held = this.#buffer.splice(0).filter((lease) => lease.handOut());
    return Promise.allSettled(held.map((lease) => lease.release()));
  }

  async #start(lease: Lease): Promise<boolean> {
    const isStarted = await lease.start().then(() => true, () => false);
    if (!this.#closing.signal.aborted) return isStarted;
    await lease.release().catch(ignore);
    return false;
  }

  /** It takes two to be sure of passing the phase in which replies and signals are read. */
  async #yieldTurn(): Promise<void> {
    await setImmediate();
    await setImmediate();
    this.#turnAt = performance.now() + TURN_MS;
  }

  #fill(): void {
    if (this.#fetch || this.#failure || this.#closing.signal.aborted || this.#settling >= SETTLING_MAX) return;
    const room = this.demand.limit - this.#unsettled;
    if (room > 0 && room >= Math.min(this.#buffer.length, ITEMS_MAX)) this.#fetch = this.#pop();
  }

  async #pop(): Promise<void> {
    // What the program settles in this same turn makes room too.
    await new Promise((resolve) => process.nextTick(resolve));
    const { link, queue } = this.#source;
    const max = Math.min(Math.max(this.demand.limit - this.#unsettled, 1), ITEMS_MAX);
    const needed = Math.max(this.demand.needed - this.#unsettled, 0);
    const wait = this.#hasStarted ? DELAY_MAX : 0;
    try {
      const order = { queue, max, needed, wait, lease: this.lease, prefetch: true };
      const leases = Lease.all(this.#source, await link.pop(order, this.#closing.signal));
      this.#hasStarted = true;
      this.#unsettled += leases.length;
      this.#buffer.push(...leases);
    } catch (error) {
      this.#failure = error as FabriqError;
    }
    this.#fetch = undefined;
    this.#wake();
    this.#fill();
  }

  #wake(): void {
    this.#sleepers.splice(0).forEach((resolve) => resolve());
  }
}
