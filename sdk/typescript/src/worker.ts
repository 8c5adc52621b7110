import { FabriqError, ignore, invalid } from "./error.js";
import type { Lease, Source } from "./lease.js";
import { checkInteger, checkLease, checkSeconds, PREFETCH_MAX, type Seconds, TIMER_MAX } from "./limits.js";
import type { Output } from "./message.js";
import { type Demand, Prefetcher } from "./prefetcher.js";
import { Task } from "./task.js";
import { Operation } from "./tracing.js";

/** A worker takes ahead only what it expects to start within this time. */
const LOOK_AHEAD_MS = 8;
const AHEAD_PER_SLOT_MAX = 16;
/** Nothing is taken ahead of tasks this long. */
const LONG_TASK_MS = 50;
/** After outputs were refused for lack of room or of a subscriber, no task starts for this long. */
const REST_MS = 1000;

type Nothing = null | undefined | void;
type Outputs = Output | Iterable<Output | Nothing> | Nothing;

/**
 * Returns nothing, an output, or a list of outputs, in which `undefined` and `null` are skipped. To fail the attempt,
 * it throws. Returning anything else fails it too.
 */
export type Handler = (task: Task) => Outputs | Promise<Outputs>;

export interface WorkOptions {
  /** How many tasks run at once. The default is 1. */
  concurrency?: number;
  /** In place of the queue's own. It only decides how long a dead worker keeps a message. */
  lease?: Seconds;
  /** A task that takes longer is nacked. The default is an hour. */
  timeout?: Seconds;
  /** How long running tasks may go on after the stop, before they are released. The default is 20. */
  grace?: Seconds;
  /** Stops the worker. */
  signal?: AbortSignal;
  /** Told of each task that fails or is not confirmed, and of outages. If it throws, the worker ends with that. */
  onError?: (error: unknown, task?: Task) => void;
}

export interface WorkReport {
  /** Tasks that succeeded, and whose ack was confirmed. */
  succeeded: number;
  /** Tasks that threw, ran out of time, or returned what is not an output. */
  failed: number;
  /** Tasks that were given back at the stop. */
  released: number;
  /** Tasks that succeeded but whose ack was refused or not confirmed, so that they may run again. */
  unconfirmed: number;
}

interface Run {
  lease: Lease;
  task: Task;
  operation: Operation;
  timer: NodeJS.Timeout;
  startedAt: number;
}

/** Runs a handler for each message, and settles the message by its result. */
export class Worker {
  readonly #queue: string;
  readonly #slots: number;
  readonly #timeout: Seconds;
  readonly #grace: Seconds;
  readonly #onError: WorkOptions["onError"];
  readonly #demand: Demand;
  readonly #prefetcher: Prefetcher;
  readonly #running = new Set<Run>();
  readonly #report: WorkReport = { succeeded: 0, failed: 0, released: 0, unconfirmed: 0 };
  #settling = 0;
  #meanMs: number | undefined;
  #rest: NodeJS.Timeout | undefined;
  #isStopping = false;
  #fatal: { error: unknown } | undefined;
  #wake = ignore;

  constructor(source: Source, private readonly handler: Handler, options: WorkOptions) {
    if (typeof handler !== "function") throw invalid("the handler is not a function");
    this.#queue = source.queue;
    this.#slots = checkInteger("the concurrency", options.concurrency ?? 1, 1, PREFETCH_MAX);
    this.#timeout = checkSeconds("the time-out", options.timeout ?? 3600, 0.001, TIMER_MAX);
    this.#grace = checkSeconds("the grace period", options.grace ?? 20, 0, TIMER_MAX);
    this.#onError = options.onError;
    this.#demand = { limit: this.#slots, needed: this.#slots };
    this.#prefetcher = new Prefetcher(source, checkLease(options.lease), this.#demand);
  }

  async run(): Promise<WorkReport> {
    while (!this.#isStopping) {
      if (this.#running.size >= this.#slots || this.#rest) {
        await this.#change();
        continue;
      }
      const lease = await this.#prefetcher.next().catch((error: FabriqError) => this.#fetchFailed(error));
      if (lease && (this.#isStopping || this.#rest)) this.#track(lease.release());
      else if (lease) this.#start(lease);
    }
    const grace = setTimeout(() => this.#running.forEach((run) => this.#release(run)), this.#grace * 1000);
    while (this.#running.size > 0 || this.#settling > 0) await this.#change();
    clearTimeout(grace);
    clearTimeout(this.#rest);
    await this.#prefetcher.close();
    if (this.#fatal) throw this.#fatal.error;
    return this.#report;
  }

  stop(): void {
    this.#isStopping = true;
    void this.#prefetcher.close();
    this.#wake();
  }

  #change(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  #start(lease: Lease): void {
    const task = new Task(lease);
    const operation = new Operation("process", this.#queue, lease.trace);
    lease.trace = operation.headers;
    const timer = setTimeout(() => this.#timeOut(run), this.#timeout * 1000);
    const run: Run = { lease, task, operation, timer, startedAt: performance.now() };
    this.#running.add(run);
    operation
      .run(async () => listOutputs(await this.handler(task)))
      .then((outputs) => this.#succeed(run, outputs), (error) => this.#fail(run, error));
  }

  /** Frees the slot. False if the task has ended already. */
  #end(run: Run): boolean {
    if (!this.#running.delete(run)) return false;
    clearTimeout(run.timer);
    const took = performance.now() - run.startedAt;
    const mean = ((this.#meanMs ?? took) * 7 + took) / 8;
    const aheadPerSlot = mean < LONG_TASK_MS ? Math.min(LOOK_AHEAD_MS / mean, AHEAD_PER_SLOT_MAX) : 0;
    this.#meanMs = mean;
    this.#demand.limit = this.#slots + Math.ceil(this.#slots * aheadPerSlot);
    this.#wake();
    return true;
  }

  #succeed(run: Run, outputs: Output[]): void {
    if (!this.#end(run)) return;
    const confirmed = () => void this.#report.succeeded++;
    const unconfirmed = (error: unknown) => {
      this.#report.unconfirmed++;
      run.operation.fail(error);
      this.#tell(error, run.task);
      if (error instanceof FabriqError) this.#refused(error);
    };
    this.#track(run.lease.ackAndPush(outputs).then(confirmed, unconfirmed), run);
  }

  #fail(run: Run, error: unknown): void {
    if (!this.#end(run)) return;
    this.#report.failed++;
    run.operation.fail(error);
    this.#track(run.lease.nack(error), run);
    this.#tell(error, run.task);
    if (error instanceof FabriqError && error === run.lease.refusal) this.#refused(error);
  }

  #timeOut(run: Run): void {
    const error = new Error(`the task timed out after ${this.#timeout} s`);
    this.#fail(run, error);
    run.task.abort(error);
  }

  #release(run: Run): void {
    this.#end(run);
    this.#report.released++;
    this.#track(run.lease.release(), run);
    run.task.abort(new Error("the worker has stopped"));
  }

  #track(settlement: Promise<void>, run?: Run): void {
    this.#settling++;
    const done = () => {
      run?.operation.end(run.task.id);
      this.#settling--;
      if (this.#isStopping) this.#wake();
    };
    settlement.then(done, done);
  }

  #refused(error: FabriqError): void {
    if (error.kind === "not_found" || error.kind === "denied" || error.kind === "forbidden") {
      this.#abort(error);
    } else if (error.kind === "full" || error.kind === "conflict") {
      clearTimeout(this.#rest);
      this.#rest = setTimeout(() => {
        this.#rest = undefined;
        this.#wake();
      }, REST_MS);
    }
  }

  #fetchFailed(error: FabriqError): undefined {
    if (error.kind === "unavailable" && this.#prefetcher.hasStarted) this.#tell(error);
    else this.#abort(error);
  }

  #tell(error: unknown, task?: Task): void {
    try {
      this.#onError?.(error, task);
    } catch (thrown) {
      this.#abort(thrown);
    }
  }

  #abort(error: unknown): void {
    this.#fatal ??= { error };
    this.stop();
  }
}

/** A stray value may be an output with a mistake in it, which an ack would lose, so it fails the attempt. */
function listOutputs(returned: unknown): Output[] {
  const inList = isList(returned);
  const outputs: Output[] = [];
  for (const [index, value] of (inList ? [...returned] : [returned]).entries()) {
    if (value === undefined || value === null) continue;
    const fault = faultOf(value);
    if (fault) {
      const what = inList ? `a list whose item ${index} is ${fault}` : fault;
      throw invalid(`the handler returned ${what}: return nothing, an output { to, body }, or a list of outputs`);
    }
    outputs.push(value as Output);
  }
  return outputs;
}

function isList(value: unknown): value is Iterable<unknown> {
  return typeof value === "object" && value !== null && Symbol.iterator in value && !ArrayBuffer.isView(value);
}

/** What a value is, if it is not an output. This is stored with the message, so it holds none of the value's data. */
function faultOf(value: NonNullable<unknown>): string | undefined {
  if (typeof value !== "object") return `a ${typeof value}`;
  if ("to" in value) return "body" in value ? undefined : "an object without `body`";
  if (ArrayBuffer.isView(value)) return "bytes";
  if (isList(value)) return "a list";
  if (Symbol.asyncIterator in value) return "an async iterable";
  return value instanceof Promise ? "a promise" : "an object without `to`";
}
