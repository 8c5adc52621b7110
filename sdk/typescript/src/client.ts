import { basename } from "node:path";

import { Admin } from "./admin.js";
import type { Bytes } from "./bytes.js";
import { type ConsumeOptions, Consumer, popOne, type PopOptions } from "./consumer.js";
import type { Delivery } from "./delivery.js";
import { ignore, invalid } from "./error.js";
import type { Source } from "./lease.js";
import { checkName, checkSeconds, type Seconds, TIMEOUT_MAX } from "./limits.js";
import { Link } from "./link.js";
import type { PushOptions } from "./message.js";
import { Outbox } from "./outbox.js";
import { enqueue, Producer } from "./producer.js";
import { Reader, type ReadOptions } from "./reader.js";
import { Table } from "./table.js";
import { loadTracing } from "./tracing.js";
import { defaultUrl, parseUrl } from "./url.js";
import { type Handler, Worker, type WorkOptions, type WorkReport } from "./worker.js";

export interface ConnectOptions {
  /** How long a call keeps trying. The default is 15, and the most is 300. */
  timeout?: Seconds;
  /** Shown as the holder of this client's leases. The default is the program's name and process id. */
  name?: string;
}

/** Connects to the cluster of `url`, or else of `FABRIQ_URL`, of the file `FABRIQ_URL_FILE`, or of `fabriq dev`. */
export async function connect(url?: string, options: ConnectOptions = {}): Promise<Client> {
  const timeout = checkSeconds("the time-out", options.timeout ?? 15, 0.001, TIMEOUT_MAX);
  const name = options.name ?? `${basename(process.argv[1] ?? "node")} (pid ${process.pid})`;
  const link = new Link({ url: parseUrl(url ?? (await defaultUrl())), name: String(name), timeout });
  try {
    await Promise.all([link.connect(), loadTracing()]);
  } catch (error) {
    await link.close();
    throw error;
  }
  return new Client(link, timeout);
}

/** A connection to a cluster. One is enough for a whole program. */
export class Client extends Admin {
  readonly #link: Link;
  readonly #outbox: Outbox;
  /** For each pop, consumer, reader and worker under way, what stops it and waits for its end. */
  readonly #stops = new Set<() => Promise<unknown>>();
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(link: Link, timeout: Seconds) {
    super(link);
    this.#link = link;
    this.#outbox = new Outbox(link, timeout);
  }

  /** Pushes to a queue or topic, and gives the message's id once it is stored. Concurrent pushes go in batches. */
  push(to: string, body: Bytes, options: PushOptions = {}): Promise<string> {
    return new Promise((resolve, reject) => enqueue(this.#outbox, to, body, options, { resolve, reject }));
  }

  /** For pushing many messages without waiting for each. */
  producer(to: string): Producer {
    return new Producer(this.#outbox, to);
  }

  /** Takes one message, or nothing if there is none within the wait. */
  async pop(queue: string, options: PopOptions = {}): Promise<Delivery | undefined> {
    const source = this.#source(queue);
    if (options.signal?.aborted) return undefined;
    const controller = new AbortController();
    return this.#supervise(popOne(source, options, controller.signal), () => controller.abort(), options.signal);
  }

  /** Starts to fetch a queue's messages. The consumer keeps the process alive until it is closed. */
  consume(queue: string, options: ConsumeOptions = {}): Consumer {
    const consumer = new Consumer(this.#source(queue), options, () => forget());
    const forget = this.#register(() => consumer.close(), options.signal);
    return consumer;
  }

  /**
   * Runs `handler` for each message, until `signal` is aborted or the client is closed. A task's outputs are pushed
   * with its ack, and a task that throws is nacked. Once started, the worker outlasts outages of the cluster, and
   * ends with an error only where trying again cannot help.
   */
  async work(queue: string, handler: Handler, options: WorkOptions = {}): Promise<WorkReport> {
    const worker = new Worker(this.#source(queue), handler, options);
    return this.#supervise(worker.run(), () => worker.stop(), options.signal);
  }

  /** Opens a reader on a retained topic. By default it is alone, begins at the earliest record, and never ends. */
  async read(topic: string, options: ReadOptions = {}): Promise<Reader> {
    if (this.#closed) throw invalid("the client is closed");
    const reader = new Reader(this.#link, topic, options, () => forget());
    const forget = this.#register(() => reader.close().catch(ignore), undefined);
    await reader.open();
    return reader;
  }

  /** Makes a table, unless it exists with this `kind`, a label by which consumers know their tables. */
  async createTable(name: string, kind: string): Promise<Table> {
    const table = this.table(name);
    await this.#link.json("PUT", `tables/${name}`, { kind });
    return table;
  }

  /** A handle on a table. It asks the cluster nothing. */
  table(name: string): Table {
    return new Table(this.#link, this.#outbox, name);
  }

  /** Stops workers, consumers and readers, gives back what they have buffered, and sends all that is pending. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    await Promise.all([...this.#stops].map((stop) => stop()));
    await this.#outbox.flush();
    await this.#link.close();
  }

  #source(queue: string): Source {
    if (this.#closed) throw invalid("the client is closed");
    return { link: this.#link, outbox: this.#outbox, queue: checkName(queue) };
  }

  #supervise<T>(ended: Promise<T>, stop: () => void, signal: AbortSignal | undefined): Promise<T> {
    const stopAndWait = () => {
      stop();
      return Promise.allSettled([ended]);
    };
    return ended.finally(this.#register(stopAndWait, signal));
  }

  /** Calls `stop` at the signal or the close, until the function that this returns is called. */
  #register(stop: () => Promise<unknown>, signal: AbortSignal | undefined): () => void {
    this.#stops.add(stop);
    signal?.addEventListener("abort", stop);
    if (signal?.aborted) void stop();
    return () => {
      this.#stops.delete(stop);
      signal?.removeEventListener("abort", stop);
    };
  }
}
