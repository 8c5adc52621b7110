import type { Lease } from "./lease.js";
import type { Seconds } from "./limits.js";
import { Message, type Output } from "./message.js";

const dropped = new FinalizationRegistry<Lease>((lease) => lease.abandon());

/**
 * A message under a lease, which is renewed until it is settled. If it is dropped unsettled, the renewals end when it
 * is garbage-collected.
 *
 * A settlement is sent whether or not its promise is awaited, and one that fails unseen does not end the process.
 */
export class Delivery extends Message {
  readonly #lease: Lease;

  /** @internal */
  constructor(lease: Lease) {
    super(lease.message);
    this.#lease = lease;
    dropped.register(this, lease, this);
  }

  /** Finishes the message. Once that is confirmed it never returns. */
  ack(): Promise<void> {
    return this.#take().ack();
  }

  /**
   * Finishes the message and pushes these outputs, in one step. If the cluster refuses one, the message returns with
   * no attempt spent. If one breaks a limit, the message is nacked.
   */
  ackAndPush(outputs: Iterable<Output>): Promise<void> {
    return this.#take().ackAndPush(outputs);
  }

  /**
   * Pushes outputs ahead of the ack, if the lease holds and the message's progress is below `progress`, which it then
   * becomes. Await each part before the next.
   */
  pushPart(progress: number, outputs: Iterable<Output>): Promise<void> {
    return this.#lease.pushPart(progress, outputs);
  }

  /** Says that this attempt failed. The message returns after `delay` or the queue's back-off, or is dead-lettered. */
  nack(error: unknown = "", options: { delay?: Seconds } = {}): Promise<void> {
    return this.#take().nack(error, options.delay);
  }

  /** Gives the message back. It is ready at once, and no attempt is spent. */
  release(): Promise<void> {
    return this.#take().release();
  }

  #take(): Lease {
    dropped.unregister(this);
    return this.#lease;
  }
}
