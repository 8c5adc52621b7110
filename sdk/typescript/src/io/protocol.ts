// What passes between the program's thread and the I/O thread.

import type { MessagePort } from "node:worker_threads";

import type { Fault } from "../error.js";
import type { Seconds } from "../limits.js";
import type { ClusterUrl } from "../url.js";

export interface Settings {
  url: ClusterUrl;
  name: string;
  timeout: Seconds;
}

/** The first message of a client. */
export interface Opening {
  port: MessagePort;
  settings: Settings;
}

/**
 * What may follow a try that had no answer.
 * - `read`: another try, and nothing is ever in doubt.
 * - `remembered`: another try, to which the cluster gives the verdict on both.
 * - `repeatable`: another try, but if that is refused the first may still have worked.
 * - `once`: nothing, since another could take effect a second time.
 */
export type Repetition = "read" | "remembered" | "repeatable" | "once";

export interface Call {
  method: string;
  /** What follows `/v1/`. */
  path: string;
  /** JSON. */
  body?: string;
  repetition: Repetition;
  idempotencyKey?: string;
  /** For a batch, its number of items. It is then answered with a `Result` for each. */
  items?: number;
  /** In place of the client's. */
  timeout?: Seconds;
  /** How long the node may rightly keep its answer. */
  wait?: Seconds;
}

export interface Result {
  error?: Fault;
}

export interface PopOrder {
  queue: string;
  max: number;
  wait: Seconds;
  lease: Seconds | undefined;
  prefetch: boolean;
  /** Messages beyond this many go back unless they are handed out soon. */
  needed: number;
}

export interface Popped {
  /** The node's answer, which is faster to parse again than to clone. */
  json: string;
  /** A `State` for each message, in memory that both threads share. */
  states: Int32Array;
}

export const State = { BUFFERED: 0, HANDED_OUT: 1, ENDED: 2 } as const;

/** Takes a message out of the buffer, unless the other thread was first. */
export function claim(states: Int32Array, index: number, state: number): boolean {
  return Atomics.compareExchange(states, index, State.BUFFERED, state) === State.BUFFERED;
}

export type Command =
  | { do: "connect" | "close" }
  | { do: "call" | "poll"; call: Call }
  | { do: "pop"; order: PopOrder }
  | { do: "abort" };

export type Request = Command & { id: number };

export interface Response {
  id: number;
  value?: unknown;
  fault?: Fault;
}
