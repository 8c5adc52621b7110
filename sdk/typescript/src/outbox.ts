import { randomUUID } from "node:crypto";

import { FabriqError, fromFault, toFault } from "./error.js";
import type { Result } from "./io/protocol.js";
import { ITEMS_MAX, type Seconds } from "./limits.js";
import type { Link, Waiter } from "./link.js";

/** A batch's JSON is no longer than this, unless it has one item. */
const BATCH_LENGTH_MAX = 1 << 20;
const IN_FLIGHT_MAX = 4;

export interface Item<T> extends Waiter<T> {
  json: string;
  /** Items with one key take effect in order. */
  key?: string;
  /** Further members of the request, each followed by a comma. Only items that agree on them share a batch. */
  members?: string;
}

/** The member of a request that holds its items. */
export type List = "messages" | "writes" | "receipts" | "items";

interface Queued {
  item: Item<Result>;
  since: number;
}

/** The items for one path. Whatever piles up behind the requests in flight goes as one. */
class Lane {
  #waiting: Queued[] = [];
  #inFlight = 0;
  #hasKeysInFlight = false;
  #isScheduled = false;

  constructor(
    private readonly send: (batch: Item<Result>[]) => Promise<Result[]>,
    private readonly timeout: Seconds,
    private readonly onIdle: () => void,
  ) {}

  add(item: Item<Result>): void {
    this.#waiting.push({ item, since: performance.now() });
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    process.nextTick(() => {
      this.#isScheduled = false;
      this.#advance();
    });
  }

  #advance(): void {
    while (this.#inFlight < IN_FLIGHT_MAX) {
      const batch = this.#takeBatch();
      if (batch.length === 0) break;
      void this.#deliver(batch);
    }
    if (this.#inFlight === 0 && !this.#isScheduled) this.onIdle();
  }

  #takeBatch(): Item<Result>[] {
    const batch: Item<Result>[] = [];
    let length = 0;
    for (const { item } of this.#waiting) {
      length += item.json.length;
      const fits = batch.length < ITEMS_MAX && length <= BATCH_LENGTH_MAX && item.members === batch[0]?.members;
      if ((batch.length > 0 && !fits) || (item.key !== undefined && this.#hasKeysInFlight)) break;
      batch.push(item);
    }
    this.#waiting.splice(0, batch.length);
    return batch;
  }

  async #deliver(batch: Item<Result>[]): Promise<void> {
    const hasKeys = batch.some((item) => item.key !== undefined);
    this.#inFlight++;
    this.#hasKeysInFlight ||= hasKeys;
    const results = await this.send(batch).catch((error) => batch.map((): Result => ({ error: toFault(error) })));
    const brokenKeys = new Map<string | undefined, FabriqError>();
    let outage: FabriqError | undefined;
    batch.forEach((item, index) => {
      const result = results[index]!;
      if (!result.error) return item.resolve(result);
      const error = fromFault(result.error);
      if (item.key !== undefined) brokenKeys.set(item.key, error);
      if (error.kind === "unavailable") outage = error;
      item.reject(error);
    });
    if (outage || brokenKeys.size > 0) this.#failWaiting(brokenKeys, outage);
    this.#inFlight--;
    if (hasKeys) this.#hasKeysInFlight = false;
    this.#advance();
  }

  /** Fails those that would leave a gap in their key's order, and in an outage those that have waited too long. */
  #failWaiting(brokenKeys: Map<string | undefined, FabriqError>, outage: FabriqError | undefined): void {
    const overdue = performance.now() - this.timeout * 1000;
    this.#waiting = this.#waiting.filter(({ item, since }) => {
      const cause = brokenKeys.get(item.key) ?? (since <= overdue ? outage : undefined);
      if (!cause) return true;
      if (item.key !== undefined) brokenKeys.set(item.key, cause);
      item.reject(new FabriqError(cause.kind, `it was not sent, since one before it failed: ${cause.detail}`));
      return false;
    });
  }
}

/** Batches pushes, writes and settlements. Each path has its own lane, so that no backlog holds up another. */
export class Outbox {
  readonly #lanes = new Map<string, Lane>();
  readonly #onEmpty: (() => void)[] = [];

  constructor(private readonly link: Link, private readonly timeout: Seconds) {}

  add<T>(path: string, list: List, item: Item<T>): void {
    let lane = this.#lanes.get(path);
    if (!lane) {
      lane = new Lane((batch) => this.#send(path, list, batch), this.timeout, () => this.#remove(path));
      this.#lanes.set(path, lane);
    }
    lane.add(item as Item<Result>);
  }

  /** Waits until nothing is pending. */
  async flush(): Promise<void> {
    if (this.#lanes.size > 0) await new Promise<void>((resolve) => this.#onEmpty.push(resolve));
  }

  #send(path: string, list: List, batch: Item<Result>[]): Promise<Result[]> {
    const body = `{${batch[0]?.members ?? ""}"${list}":[${batch.map((item) => item.json).join(",")}]}`;
    const idempotencyKey = list === "messages" || list === "writes" ? randomUUID() : undefined;
    const items = batch.length;
    return this.link.call({ method: "POST", path, body, repetition: "remembered", idempotencyKey, items });
  }

  #remove(path: string): void {
    this.#lanes.delete(path);
    if (this.#lanes.size === 0) this.#onEmpty.splice(0).forEach((resolve) => resolve());
  }
}
