// Topics, their records and groups, to and from the API's JSON.

import type { Duration } from "./admin.js";
import { decodeBytes, decodeHeaders, type ReceivedHeaders, type WireHeaders } from "./bytes.js";
import { toCamelCase, toSnakeCase } from "./casing.js";
import { invalid } from "./error.js";
import { checkDate, checkLabel } from "./limits.js";

/** A point in each partition of a topic: its oldest record, its end, or its first record of this time or later. */
export type Position = "earliest" | "latest" | Date;

/** With any of these, a topic keeps what is pushed to it. `null` is no limit. */
export interface TopicSettings {
  /** How long records are kept. The default is 7 days. */
  retention?: Duration | null;
  /** Past this size the oldest records go. Each partition has an equal share. */
  maxBytes?: number | null;
  /** The default is 8. It can only rise. */
  partitions?: number;
}

export interface TopicInfo {
  name: string;
  subscriptions: { queue: string; filter: ReceivedHeaders }[];
  /** A span or `"forever"`. It is null, as are the next two, for a topic that keeps nothing. */
  retention: string | null;
  maxBytes: number | null;
  partitions: number | null;
}

export interface PartitionInfo {
  partition: number;
  /** The offset of its first record. */
  start: number;
  /** The offset that its next record will get. */
  end: number;
  bytes: number;
}

export interface TopicContents extends TopicInfo {
  contents: PartitionInfo[];
}

export interface GroupInfo {
  name: string;
  readers: number;
  /** How many records it is behind, in all. */
  lag: number;
  offsets: GroupOffset[];
}

export interface GroupOffset {
  topic: string;
  partition: number;
  /** Of the record that it reads next, if it has stored one. Below `start`, retention has overtaken it. */
  offset: number | null;
  start: number;
  end: number;
  lag: number;
}

export interface WireTopic {
  subscriptions: { queue: string; filter: WireHeaders }[];
}

export interface WireRecord {
  partition: number;
  offset: number;
  time: string;
  key: string | null;
  key_base64?: string;
  body: string;
  body_base64?: string;
  headers: WireHeaders;
}

export function encodePosition(what: string, position: Position): string {
  if (position instanceof Date) return checkDate(what, position).toISOString();
  if (position === "earliest" || position === "latest") return position;
  throw invalid(`${what} must be "earliest", "latest" or a Date`);
}

export function encodeTopic(settings: TopicSettings): object {
  const { retention, maxBytes } = settings;
  const limits = { retention: retention === null ? "forever" : retention, maxBytes: maxBytes === null ? 0 : maxBytes };
  return toSnakeCase({ ...settings, ...limits });
}

export function decodeTopic<T extends TopicInfo>(topic: WireTopic): T {
  const subscriptions = topic.subscriptions.map(({ queue, filter }) => ({ queue, filter: decodeHeaders(filter) }));
  return toCamelCase({ ...topic, subscriptions });
}

export function groupPath(name: string): string {
  return `groups/${encodeURIComponent(checkLabel("the group's name", name))}`;
}

/** What a retained topic keeps of a message. */
export class TopicRecord {
  readonly partition: number;
  /** Its place there, which never changes. */
  readonly offset: number;
  /** It has U+FFFD for what is not UTF-8, which a Kafka producer's key need not be. */
  readonly key: string | undefined;
  readonly #wire: WireRecord;
  #body: Buffer | undefined;
  #headers: ReceivedHeaders | undefined;

  /** @internal */
  constructor(wire: WireRecord) {
    this.partition = wire.partition;
    this.offset = wire.offset;
    this.key = wire.key ?? undefined;
    this.#wire = wire;
  }

  /** What its push returned. It is unique within the topic. */
  get id(): string {
    return `${this.partition}-${this.offset}-0`;
  }

  /** When it was stored, or the time that a Kafka producer gave it. */
  get time(): Date {
    return new Date(this.#wire.time);
  }

  get keyBytes(): Buffer | undefined {
    return this.key === undefined ? undefined : decodeBytes(this.key, this.#wire.key_base64);
  }

  get body(): Buffer {
    return (this.#body ??= decodeBytes(this.#wire.body, this.#wire.body_base64));
  }

  /** The body as UTF-8, with U+FFFD for what is not. */
  get text(): string {
    return this.#wire.body;
  }

  get headers(): ReceivedHeaders {
    return (this.#headers ??= decodeHeaders(this.#wire.headers));
  }
}
