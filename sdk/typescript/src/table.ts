import { type Bytes, decodeBytes, encodeBytes } from "./bytes.js";
import { toCamelCase } from "./casing.js";
import { checkLabel, checkName } from "./limits.js";
import type { Link } from "./link.js";
import type { Outbox } from "./outbox.js";
import {
  decodeRow, type DeleteOptions, encodeDelete, encodePut, encodeRanges, type IndexRange, type PutOptions, type Row,
  U64_MAX, type WireRow, type WriteOutcome,
} from "./row.js";

const DEFINITION_BYTES_MAX = 3 << 20;

export interface TableStats {
  rows: number;
  /** The rows are backfilled for the watches up to this version, and all changes from before then are acked. */
  settledVersion: number;
}

export interface ScanOptions {
  /** Up to 64. The default is the whole index. */
  ranges?: readonly IndexRange[];
  /** The most rows to fetch at a time. */
  pageSize?: number;
}

export interface Watch {
  name: string;
  /** The cluster stores it without reading it. */
  definition: Bytes;
  /** The default is the whole index. */
  ranges?: readonly IndexRange[];
  /** The queue or topic that is to get its notifications. */
  target?: string;
}

export interface WatchInfo {
  id: number;
  name: string;
  definition: Buffer;
  target: string | null;
  /** It covers a row whose stamp is at least `added`, and below `ended`. */
  added: number;
  ended: number | null;
  changed: number;
  note: string;
}

export interface WatchList {
  /** Tells the table from an earlier one with its name. */
  tableId: number;
  version: number;
  /** Whether these are all the watches, and not just those that changed. */
  isComplete: boolean;
  watches: WatchInfo[];
}

type WireWatch = Omit<WatchInfo, "definition"> & { definition: string; definition_base64?: string };

/** Rows by key. Writes that are made side by side travel in batches, and those of one key apply in order. */
export class Table {
  readonly name: string;
  /** The queue that gets a message for each write while the table has a watch. */
  readonly changeQueue: string;
  readonly #link: Link;
  readonly #outbox: Outbox;
  readonly #path: string;

  /** @internal */
  constructor(link: Link, outbox: Outbox, name: string) {
    this.name = checkName(name);
    this.changeQueue = `${name}.changes`;
    this.#link = link;
    this.#outbox = outbox;
    this.#path = `tables/${name}`;
  }

  async put(key: string, value: Bytes, options: PutOptions = {}): Promise<WriteOutcome> {
    return this.#write(key, encodePut(key, value, options));
  }

  async delete(key: string, options: DeleteOptions = {}): Promise<WriteOutcome> {
    return this.#write(key, encodeDelete(key, options));
  }

  /** Sees every write that was confirmed before it began. */
  async get(key: string): Promise<Row | undefined> {
    const path = `${this.#path}/rows?key=${encodeURIComponent(checkLabel("the key", key))}`;
    const { row } = await this.#link.json<{ row: WireRow | null }>("GET", path);
    return row ? decodeRow(row) : undefined;
  }

  /** The rows that have an index, in its order. One whose index changes meanwhile may be missed, or come twice. */
  async *scan({ ranges, pageSize }: ScanOptions = {}): AsyncGenerator<Row, void> {
    const query = { ranges: ranges && encodeRanges(ranges), limit: pageSize };
    let cursor: unknown;
    do {
      const page: { rows: WireRow[]; next: unknown } =
        await this.#link.json("POST", `${this.#path}/scan`, { ...query, cursor }, "read");
      yield* page.rows.map(decodeRow);
      cursor = page.next;
    } while (cursor);
  }

  async stats(): Promise<TableStats> {
    return toCamelCase(await this.#link.json<object>("GET", this.#path));
  }

  /** Once this returns, they cover every new write. It is safe to repeat. */
  async addWatches(watches: readonly Watch[]): Promise<void> {
    const encoded = watches.map(({ name, definition, ranges = [[0, U64_MAX]], target }) => ({
      name,
      target,
      ranges: encodeRanges(ranges),
      ...encodeBytes("definition", definition, DEFINITION_BYTES_MAX),
    }));
    await this.#link.json("POST", `${this.#path}/watches`, { watches: encoded });
  }

  /** Those that changed after the version `since`, ended ones included. */
  async watches(since = 0): Promise<WatchList> {
    const path = `${this.#path}/watches?since=${encodeURIComponent(since)}`;
    const list = await this.#link.json<{ watches: WireWatch[] }>("GET", path);
    const watches = list.watches.map(({ definition, definition_base64, ...rest }) => ({
      ...rest,
      definition: decodeBytes(definition, definition_base64),
    }));
    return toCamelCase({ ...list, watches });
  }

  /** Ends a live watch. */
  async removeWatch(name: string): Promise<void> {
    const escaped = encodeURIComponent(checkLabel("the watch's name", name)).replaceAll(".", "%2E");
    await this.#link.json("DELETE", `${this.#path}/watches/${escaped}`);
  }

  /** Ends watches, with a note for other consumers to read. */
  async endWatches(ids: readonly number[], note = ""): Promise<void> {
    await this.#link.json("POST", `${this.#path}/end-watches`, { ids, note });
  }

  /** Drops ended watches. Wait until `settledVersion` has reached their `changed`. */
  async forgetWatches(ids: readonly number[]): Promise<void> {
    await this.#link.json("POST", `${this.#path}/forget-watches`, { ids });
  }

  #write(key: string, write: object): Promise<WriteOutcome> {
    return new Promise((resolve, reject) => {
      this.#outbox.add(`${this.#path}/rows`, "writes", { json: JSON.stringify(write), key, resolve, reject });
    });
  }
}
