import { setTimeout as sleep } from "node:timers/promises";

import { ignore } from "../error.js";
import type { Seconds } from "../limits.js";
import { Connections, type Reply, Unanswered } from "./connections.js";
import { Nodes } from "./nodes.js";
import type { Call, Settings } from "./protocol.js";
import { Verdicts } from "./verdicts.js";

export const PATIENCE_MS = 3000;
/** A large request is given the time that it takes on a link this slow. */
const SLOW_LINK_BYTES_PER_MS = 128;
const BACKOFF_MS = 10;
const BACKOFF_MS_MAX = 500;
const RELEARN_MS = 60_000;
const MEMBERS: Call = { method: "GET", path: "cluster", repetition: "read" };

export interface Try {
  call: Call;
  /** How long the node may rightly keep its answer. */
  wait?: Seconds;
}

export interface Plan {
  signal?: AbortSignal;
  /** How long the first try may go unanswered. */
  patienceMs?: number;
  /** For a call whose tries differ. */
  prepare?: () => Promise<Try>;
  /** Told how each try went, once the node to ask next is chosen. */
  observe?: (outcome: Reply | Unanswered) => void;
}

/** Carries calls to the cluster, trying node after node until there is a verdict or the time-out has passed. */
export class Transport {
  readonly #connections: Connections;
  readonly #nodes: Nodes;
  readonly #timeout: Seconds;
  #isConnected = false;
  #isClosed = false;
  #relearnAt = Infinity;

  constructor(settings: Settings) {
    this.#connections = new Connections(settings);
    this.#nodes = new Nodes(settings.url.addresses);
    this.#timeout = settings.timeout;
  }

  async connect(): Promise<void> {
    await this.#learn();
    this.#isConnected = true;
  }

  async send(call: Call, { signal, patienceMs = PATIENCE_MS, prepare, observe }: Plan = {}): Promise<unknown> {
    const verdicts = new Verdicts(call);
    const timeout = call.timeout ?? this.#timeout;
    const uploadMs = (call.body?.length ?? 0) / SLOW_LINK_BYTES_PER_MS;
    const deadline = performance.now() + (timeout + (call.wait ?? 0)) * 1000 + uploadMs;
    const strangers = new Map<string, string>();
    let silences = 0;
    for (let tries = 1; !this.#isClosed; tries++) {
      const next = (await prepare?.()) ?? { call, wait: call.wait };
      if (signal?.aborted) break;
      const address = this.#nodes.current;
      const left = Math.max(deadline - performance.now(), BACKOFF_MS);
      const patience = call.repetition === "once" ? left : Math.min((patienceMs + uploadMs) * 1.5 ** silences, left);
      const outcome = await this.#try(address, next, patience, signal);
      if (outcome instanceof Unanswered) {
        verdicts.recordSilence(outcome.message, outcome.mayHaveArrived);
        if (outcome.why === "silent") silences++;
        if (outcome.why === "stranger") strangers.set(address, outcome.message);
      } else {
        verdicts.recordReply(outcome);
      }
      if (!verdicts.isComplete && !signal?.aborted) this.#leave(address);
      observe?.(outcome);
      if (verdicts.isComplete) {
        this.#relearnIfDue();
        return verdicts.conclude();
      }
      // Once the ca has proved right, a stranger may merely have taken over one node's address.
      const isWrongCa = this.#isConnected ? strangers.size >= this.#nodes.count : tries >= this.#nodes.count;
      if (strangers.size > 0 && isWrongCa) return verdicts.conclude("denied", [...strangers.values()][0]);
      if (!verdicts.mayRepeat || signal?.aborted) break;
      await sleep(Math.min(BACKOFF_MS * 2 ** (tries - 1), BACKOFF_MS_MAX) * (0.5 + Math.random() / 2));
      if (performance.now() >= deadline) {
        return verdicts.conclude("unavailable", `the cluster gave no answer within ${timeout} s: ${verdicts.problem}`);
      }
    }
    return verdicts.conclude();
  }

  close(): void {
    this.#isClosed = true;
    this.#connections.close();
  }

  async #try(address: string, { call, wait = 0 }: Try, patienceMs: number, signal?: AbortSignal) {
    try {
      return await this.#connections.exchange(address, call, patienceMs + wait * 1000, signal);
    } catch (error) {
      if (error instanceof Unanswered) return error;
      throw error;
    }
  }

  #leave(address: string): void {
    this.#nodes.leave(address);
    if (this.#relearnAt !== Infinity) this.#relearnAt = 0;
  }

  #relearnIfDue(): void {
    if (performance.now() >= this.#relearnAt) this.#learn().catch(ignore);
  }

  async #learn(): Promise<void> {
    this.#relearnAt = Infinity;
    try {
      const { nodes } = (await this.send(MEMBERS)) as { nodes: { address: string }[] };
      this.#nodes.learn(nodes.map((node) => node.address));
    } finally {
      this.#relearnAt = performance.now() + RELEARN_MS;
    }
  }
}
