import type { Lease } from "./lease.js";
import { Message, type Output } from "./message.js";

/** A message as a worker's handler has it. The worker settles it. */
export class Task extends Message {
  readonly #lease: Lease;
  #controller: AbortController | undefined;

  /** @internal */
  constructor(lease: Lease) {
    super(lease.message);
    this.#lease = lease;
  }

  /** Aborted when the task runs out of time or grace. What the handler returns after that is ignored. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** As {@link Delivery.pushPart}. */
  pushPart(progress: number, outputs: Iterable<Output>): Promise<void> {
    return this.#lease.pushPart(progress, outputs);
  }

  /** @internal */
  abort(reason: Error): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}
