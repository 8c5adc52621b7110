// The nodes keep nothing of where a reader stands, so any read can be repeated at any node.

import { randomUUID } from "node:crypto";

import { FabriqError, ignore, invalid } from "./error.js";
import type { Call } from "./io/protocol.js";
import {
  ABSENCE_MAX, checkInteger, checkLabel, checkName, checkSeconds, DELAY_MAX, RECORDS_MAX, type Seconds,
} from "./limits.js";
import type { Link } from "./link.js";
import { encodePosition, groupPath, type Position, TopicRecord, type WireRecord } from "./topic.js";

/** It bounds each request's wait, and so the time that it takes to notice a frozen node. */
const POLL_MAX: Seconds = 5;
/** A read that stops before the earliest record gives only positions. */
const NO_RECORDS = { to: "earliest" };

export interface ReadOptions {
  /** Where it begins. The default is `"earliest"`. A group goes by this only until it has stored offsets. */
  from?: Position;
  /** It ends before this point, as that is when it opens. By default it never ends. */
  to?: Position;
  /** Partitions, each with the offset at which it begins there, such as another reader's `positions`. */
  offsets?: Iterable<readonly [partition: number, offset: number]>;
  /** It reads only these. */
  partitions?: Iterable<number>;
  /** It gives only the records with this key. The node still reads the others. */
  key?: string;
  /** It shares the partitions with the other readers of this group, and goes on from the group's stored offsets. */
  group?: string;
  /** How long it may take between two reads and keep its partitions. The default is 30. */
  absence?: Seconds;
  /** The most records of one read. The default is 1,000. */
  max?: number;
  /** Ends the reading, with no error. The reader can still commit, and stays in its group until it is closed. */
  signal?: AbortSignal;
}

type Offsets = ReadonlyMap<number, number>;

interface Answer {
  records: WireRecord[];
  positions: { partition: number; offset: number }[];
  is_at_end: boolean;
}

function toPlaces(offsets: Offsets): Answer["positions"] {
  return [...offsets].map(([partition, offset]) => ({ partition, offset }));
}

function toOffsets({ positions }: Answer): Map<number, number> {
  return new Map(positions.map(({ partition, offset }) => [partition, offset]));
}

/** What is the same in each request. */
function termsOf({ partitions, key, group, absence, max }: ReadOptions) {
  return {
    partitions: partitions && [...partitions],
    key: key === undefined ? undefined : checkLabel("the key", key),
    group: group === undefined ? undefined : checkLabel("the group's name", group),
    reader: group === undefined ? undefined : randomUUID(),
    absence: absence === undefined ? undefined : checkSeconds("the absence", absence, 0.001, ABSENCE_MAX),
    max: max === undefined ? undefined : checkInteger("max", max, 1, RECORDS_MAX),
  };
}

/** A retained topic's records, in arrays. Leaving a `for await` over it closes it. */
export class Reader implements AsyncIterable<TopicRecord[]> {
  readonly #link: Link;
  readonly #topic: string;
  readonly #terms: ReturnType<typeof termsOf>;
  readonly #from: string;
  readonly #to: string | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #stop = new AbortController();
  readonly #abort = () => this.#stop.abort();
  readonly #onClosed: () => void;
  #positions: Offsets;
  /** The positions of the next request. */
  #next: Offsets;
  #ends: Offsets | undefined;
  #isAtEnd = false;
  #asking: Promise<unknown> | undefined;
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(link: Link, topic: string, options: ReadOptions, onClosed: () => void) {
    this.#link = link;
    this.#topic = checkName(topic);
    this.#terms = termsOf(options);
    this.#from = encodePosition("from", options.from ?? "earliest");
    this.#to = options.to === undefined ? undefined : encodePosition("to", options.to);
    this.#positions = this.#next = new Map(options.offsets);
    if (this.#isInGroup && this.#next.size > 0) {
      throw invalid("a group begins at its own offsets; reset it to move them");
    }
    this.#onClosed = onClosed;
    this.#signal = options.signal;
    this.#signal?.addEventListener("abort", this.#abort);
    if (this.#signal?.aborted) this.#abort();
  }

  /**
   * Fixes where it begins and ends, since `latest` would be another point in each request.
   * @internal
   */
  async open(): Promise<void> {
    const given = this.#next;
    try {
      if (this.#to !== undefined) {
        const ends = await this.#ask({ partitions: this.#terms.partitions, from: this.#to, ...NO_RECORDS });
        this.#ends = ends && toOffsets(ends);
      }
      const answer = await this.#ask({ ...this.#terms, from: this.#from, positions: toPlaces(given), ...NO_RECORDS });
      if (answer) this.#advance(answer, true);
    } catch (error) {
      const closed = this.close().catch(ignore);
      // A group that has been overtaken can be reset only once this reader has left.
      if (error instanceof FabriqError && error.kind !== "unavailable") await closed;
      throw error;
    }
    // Retention may move that point before the first read.
    if (this.#from === "earliest") this.#next = given;
  }

  /** Each of its partitions, with the offset that it reads next there. */
  get positions(): Map<number, number> {
    return new Map(this.#positions);
  }

  /** Whether it has a `to`, and has reached it. */
  get isAtEnd(): boolean {
    return this.#isAtEnd;
  }

  /**
   * The next records, or none if none come within `wait`. Each partition's come in order, with no gap. After an error
   * it may be called again. In a group, a read says that the reader has finished with what it got before, so commit
   * first.
   */
  async poll({ wait = 0 }: { wait?: Seconds } = {}): Promise<TopicRecord[]> {
    return this.#read(checkSeconds("the wait", wait, 0, DELAY_MAX));
  }

  /**
   * Stores its positions as the group's offsets, or only up to and including these records in their partitions. It
   * throws `lease_lost` if another reader has one of the partitions by now.
   */
  async commit(through?: Iterable<TopicRecord>): Promise<void> {
    const offsets = new Map(through ? [] : this.#positions);
    for (const { partition, offset } of through ?? []) {
      offsets.set(partition, Math.max(offset + 1, offsets.get(partition) ?? 0));
    }
    await this.#tell("commit", { positions: toPlaces(offsets) });
  }

  /** Ends a read that waits, and gives its partitions to the group's other readers. It commits nothing. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<TopicRecord[], undefined> {
    try {
      for (let records; (records = await this.#read(Infinity)).length > 0; ) yield records;
    } finally {
      // One that cannot leave is gone after its absence, and that must not hide the loop's own error.
      await this.close().catch(ignore);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  get #isInGroup(): boolean {
    return this.#terms.group !== undefined;
  }

  async #close(): Promise<void> {
    this.#abort();
    this.#signal?.removeEventListener("abort", this.#abort);
    try {
      await this.#asking?.catch(ignore);
      if (this.#isInGroup) await this.#tell("leave", {});
    } finally {
      this.#onClosed();
    }
  }

  async #read(wait: Seconds): Promise<TopicRecord[]> {
    if (this.#asking && !this.#stop.signal.aborted) throw invalid("the reader is reading already");
    const until = performance.now() + wait * 1000;
    while (!this.#isAtEnd) {
      const unfinished = this.#unfinished();
      // Only the group knows whether it owes this reader more partitions.
      const isProbe = this.#isInGroup && unfinished?.length === 0;
      // A reader in a group may yet be given a partition in which the group has no offset.
      const bounds = this.#isInGroup ? { from: this.#from, to: this.#to } : unfinished && { partitions: unfinished };
      const members = { ...this.#terms, ...bounds, ...(isProbe && NO_RECORDS), positions: toPlaces(this.#next) };
      const left = Math.ceil(Math.max(until - performance.now(), 0)) / 1000;
      const answer = await this.#ask(members, Math.min(left, POLL_MAX));
      if (!answer) break;
      const records = this.#advance(answer, isProbe);
      if (records.length > 0 || performance.now() >= until) return records.map((record) => new TopicRecord(record));
    }
    return [];
  }

  /** Gives nothing once the reader is stopped. */
  async #ask(members: object, wait: Seconds = 0): Promise<Answer | undefined> {
    const { signal } = this.#stop;
    if (signal.aborted) return undefined;
    const body = JSON.stringify({ ...members, wait });
    const call: Call = { method: "POST", path: `topics/${this.#topic}/read`, body, repetition: "read", wait };
    try {
      return await (this.#asking = this.#link.poll<Answer>(call, signal));
    } catch (error) {
      if (signal.aborted) return undefined;
      throw error;
    } finally {
      this.#asking = undefined;
    }
  }

  async #tell(verb: string, members: object): Promise<void> {
    const { group, reader } = this.#terms;
    if (group === undefined) throw invalid(`only a reader in a group can ${verb}`);
    await this.#link.json("POST", `${groupPath(group)}/${verb}`, { topic: this.#topic, reader, ...members });
  }

  /** Moves past an answer's records, and gives those that are before the end. */
  #advance(answer: Answer, isProbe: boolean): WireRecord[] {
    const reached = toOffsets(answer);
    for (const [partition, offset] of isProbe ? [] : reached) {
      reached.set(partition, Math.min(offset, Math.max(this.#endOf(partition), this.#positions.get(partition) ?? 0)));
    }
    this.#positions = this.#next = this.#isInGroup ? reached : new Map([...this.#positions, ...reached]);
    this.#isAtEnd = this.#unfinished()?.length === 0 && (!this.#isInGroup || (isProbe && answer.is_at_end));
    return answer.records.filter(({ partition, offset }) => offset < this.#endOf(partition));
  }

  #endOf(partition: number): number {
    return this.#ends ? (this.#ends.get(partition) ?? 0) : Infinity;
  }

  /** Its partitions that are short of their ends, if it has ends. */
  #unfinished(): number[] | undefined {
    return this.#ends && [...this.#positions].filter(([at, offset]) => offset < this.#endOf(at)).map(([at]) => at);
  }
}
