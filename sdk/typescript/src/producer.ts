import type { Bytes } from "./bytes.js";
import type { FabriqError } from "./error.js";
import { checkName } from "./limits.js";
import type { Waiter } from "./link.js";
import { encodeMessage, type PushOptions } from "./message.js";
import type { Outbox } from "./outbox.js";
import { Operation, traceOf } from "./tracing.js";

const BUFFER_LENGTH_MAX = 8 << 20;
/** What a message is taken to cost beside its JSON. It limits the buffer to 16,384 messages. */
const OVERHEAD = 512;

/** Queues a message, whose id or error goes to `waiter`. Returns the length of its JSON. */
export function enqueue(outbox: Outbox, to: string, body: Bytes, options: PushOptions, waiter: Waiter<string>): number {
  const path = `queues/${checkName(to)}/messages`;
  const operation = Operation.send(to, traceOf(options.headers));
  const fail = (error: unknown) => {
    operation?.fail(error);
    operation?.end();
  };
  try {
    const json = JSON.stringify(encodeMessage(body, options, operation?.headers));
    outbox.add<{ id: string }>(path, "messages", {
      json,
      key: options.key,
      resolve({ id }) {
        operation?.end(id);
        waiter.resolve(id);
      },
      reject(error) {
        fail(error);
        waiter.reject(error);
      },
    });
    return json.length;
  } catch (error) {
    fail(error);
    throw error;
  }
}

/** Pushes to one queue or topic without waiting for each confirmation. */
export class Producer {
  readonly #outbox: Outbox;
  readonly #to: string;
  #buffered = 0;
  #confirmed = 0;
  #failure: FabriqError | undefined;
  readonly #senders: (() => void)[] = [];
  readonly #flushers: Waiter<void>[] = [];

  /** @internal */
  constructor(outbox: Outbox, to: string) {
    this.#outbox = outbox;
    this.#to = checkName(to);
  }

  /** How many of its messages the cluster has confirmed. */
  get confirmed(): number {
    return this.#confirmed;
  }

  /**
   * Queues a message, and waits only while the buffer is full. Once a message has failed, this throws that error and
   * queues nothing until the producer is flushed.
   */
  async send(body: Bytes, options: PushOptions = {}): Promise<void> {
    if (this.#failure) throw this.#failure;
    const cost: number = OVERHEAD + enqueue(this.#outbox, this.#to, body, options, {
      resolve: () => {
        this.#confirmed++;
        this.#free(cost);
      },
      reject: (error) => {
        // One unknown outcome must not hide behind a plain failure.
        if (!this.#failure || (error.outcomeUnknown && !this.#failure.outcomeUnknown)) this.#failure = error;
        this.#free(cost);
      },
    });
    this.#buffered += cost;
    if (this.#buffered > BUFFER_LENGTH_MAX) await new Promise<void>((resolve) => this.#senders.push(resolve));
  }

  /** Waits until every message is confirmed or has failed, and throws if any has failed. */
  flush(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#flushers.push({ resolve, reject });
      this.#free(0);
    });
  }

  #free(cost: number): void {
    this.#buffered -= cost;
    if (this.#buffered <= BUFFER_LENGTH_MAX) this.#senders.splice(0).forEach((resolve) => resolve());
    if (this.#buffered > 0 || this.#flushers.length === 0) return;
    for (const flusher of this.#flushers.splice(0)) {
      if (this.#failure) flusher.reject(this.#failure);
      else flusher.resolve();
    }
    this.#failure = undefined;
  }
}
