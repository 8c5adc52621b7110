import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";

import { FabriqError, fromFault, invalid } from "./error.js";
import type { Call, Command, Opening, PopOrder, Popped, Repetition, Response, Settings } from "./io/protocol.js";

let thread: Worker | undefined;
let crash = "it ended";

/** All clients share one I/O thread, which never keeps the process alive by itself. */
function ioThread(): Worker {
  if (thread) return thread;
  // The program's flags and preloaded modules are not meant for this thread.
  thread = new Worker(new URL("./io/main.js", import.meta.url), { execArgv: [], env: {} });
  thread.on("error", (error) => {
    crash = error.message;
    thread = undefined;
  });
  thread.unref();
  return thread;
}

export interface Waiter<T> {
  resolve(value: T): void;
  reject(error: FabriqError): void;
}

/** A client's line to the I/O thread. It keeps the process alive while something is asked or held. */
export class Link {
  readonly #port: MessagePort;
  readonly #waiters = new Map<number, Waiter<unknown>>();
  #nextId = 0;
  #holds = 0;
  #refusal: string | undefined;

  constructor(settings: Settings) {
    const { port1, port2 } = new MessageChannel();
    ioThread().postMessage({ port: port2, settings } satisfies Opening, [port2]);
    this.#port = port1;
    port1.on("message", (response: Response) => this.#receive(response));
    // The thread's error is reported a moment after its ports close.
    port1.once("close", () => setImmediate(() => this.#break()));
  }

  hold(): void {
    if (this.#holds++ === 0) this.#port.ref();
  }

  letGo(): void {
    if (--this.#holds === 0) this.#port.unref();
  }

  connect(): Promise<void> {
    return this.#ask({ do: "connect" });
  }

  call<T>(call: Call): Promise<T> {
    return this.#ask({ do: "call", call });
  }

  json<T = void>(method: string, path: string, json?: unknown, repetition?: Repetition): Promise<T> {
    repetition ??= method === "GET" ? "read" : "repeatable";
    return this.call({ method, path, body: JSON.stringify(json), repetition });
  }

  /** After an abort this still gives messages that were already on their way. */
  async pop(order: PopOrder, signal: AbortSignal): Promise<Popped | undefined> {
    return signal.aborted ? undefined : this.#askUntil({ do: "pop", order }, signal);
  }

  /** A call that an abort takes back from its node, and that then fails. */
  poll<T>(call: Call, signal: AbortSignal): Promise<T> {
    return this.#askUntil({ do: "poll", call }, signal);
  }

  /** Answers what has been asked, and refuses the rest. */
  async close(): Promise<void> {
    const asked = [...this.#waiters].map(([id, waiter]) => this.#await(id).then(waiter.resolve, waiter.reject));
    const closed = this.#ask({ do: "close" });
    this.#refusal ??= "the client is closed";
    await Promise.allSettled([...asked, closed]);
    this.#port.close();
  }

  #ask<T>(command: Command): Promise<T> {
    if (this.#refusal) return Promise.reject(invalid(this.#refusal));
    const id = this.#nextId++;
    this.#port.postMessage({ id, ...command });
    this.hold();
    return this.#await(id) as Promise<T>;
  }

  async #askUntil<T>(command: Command, signal: AbortSignal): Promise<T> {
    const id = this.#nextId;
    const abort = () => this.#port.postMessage({ id, do: "abort" });
    signal.addEventListener("abort", abort);
    try {
      return await this.#ask(command);
    } finally {
      signal.removeEventListener("abort", abort);
    }
  }

  #await(id: number): Promise<unknown> {
    return new Promise((resolve, reject) => this.#waiters.set(id, { resolve, reject }));
  }

  #receive({ id, value, fault }: Response): void {
    const waiter = this.#waiters.get(id);
    this.#waiters.delete(id);
    this.letGo();
    if (fault) waiter?.reject(fromFault(fault));
    else waiter?.resolve(value);
  }

  #break(): void {
    this.#refusal ??= `the client's I/O thread failed: ${crash}`;
    for (const waiter of this.#waiters.values()) waiter.reject(new FabriqError("other", this.#refusal, true));
    this.#waiters.clear();
  }
}
