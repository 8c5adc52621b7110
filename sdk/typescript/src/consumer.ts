import { Delivery } from "./delivery.js";
import { ignore } from "./error.js";
import { Lease, type Source } from "./lease.js";
import { checkInteger, checkLease, checkSeconds, DELAY_MAX, PREFETCH_MAX, type Seconds } from "./limits.js";
import { Prefetcher } from "./prefetcher.js";

interface LeaseOptions {
  /** In place of the queue's own. It only decides how long a dead consumer keeps a message. */
  lease?: Seconds;
  /** Ends the waiting, with no error. */
  signal?: AbortSignal;
}

export interface PopOptions extends LeaseOptions {
  /** How long to wait for a message. The default is 0. */
  wait?: Seconds;
}

export interface ConsumeOptions extends LeaseOptions {
  /** The most messages to hold unsettled, those that the program has included. The default is 256. */
  prefetch?: number;
}

/** @internal */
export async function popOne(source: Source, options: PopOptions, signal: AbortSignal): Promise<Delivery | undefined> {
  const wait = checkSeconds("the wait", options.wait ?? 0, 0, DELAY_MAX);
  const order = { queue: source.queue, max: 1, needed: 1, wait, lease: checkLease(options.lease), prefetch: false };
  const [lease] = Lease.all(source, await source.link.pop(order, signal));
  if (!lease?.handOut()) return undefined;
  if (!signal.aborted) return new Delivery(lease);
  await lease.release().catch(ignore);
  return undefined;
}

/** A queue's messages, fetched ahead. Leaving a `for await` over it closes it. */
export class Consumer implements AsyncIterable<Delivery> {
  readonly #prefetcher: Prefetcher;
  readonly #onClosed: () => void;

  /** @internal */
  constructor(source: Source, options: ConsumeOptions, onClosed: () => void) {
    const limit = checkInteger("the prefetch", options.prefetch ?? 256, 1, PREFETCH_MAX);
    this.#prefetcher = new Prefetcher(source, checkLease(options.lease), { limit, needed: Infinity });
    this.#onClosed = onClosed;
  }

  /**
   * Waits for the next message, and gives nothing once the consumer is closed. It throws `unavailable` if the cluster
   * is away for the client's time-out, and may then be called again.
   */
  async receive(): Promise<Delivery | undefined> {
    const lease = await this.#prefetcher.next();
    return lease && new Delivery(lease);
  }

  /** Gives back what is buffered. Deliveries that the program has stay its own to settle. */
  async close(): Promise<void> {
    await this.#prefetcher.close();
    this.#onClosed();
  }

  [Symbol.asyncIterator](): AsyncIterator<Delivery, undefined> {
    const finish = async () => {
      await this.close();
      return { done: true, value: undefined } as const;
    };
    const fail = async (error: unknown) => {
      await this.close();
      throw error;
    };
    const yieldOrFinish = async (value: Delivery | undefined) => (value ? { value } : finish());
    return { next: () => this.receive().then(yieldOrFinish, fail), return: finish };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
