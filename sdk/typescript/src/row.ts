import { type Bytes, decodeBytes, encodeBytes } from "./bytes.js";
import { invalid } from "./error.js";
import { checkDate, checkInteger, checkLabel, checkSeconds, type Seconds, TTL_MAX, VALUE_BYTES_MAX } from "./limits.js";

/** An unsigned 64-bit number. One above 2^53 must be a `bigint`. */
export type U64 = bigint | number;
/** Both ends are included. */
export type IndexRange = readonly [from: U64, to: U64];

export const U64_MAX = 2n ** 64n - 1n;

export interface Row {
  key: string;
  value: Buffer;
  version: number;
  /** The table's watch version when the row was last written or backfilled. */
  stamp: number;
  index: bigint | undefined;
  time: bigint | undefined;
  expiresAt: Date | undefined;
}

export interface RowChange {
  cause: "written" | "deleted" | "expired" | "restamped";
  version: number;
  stamp: number;
  old: Row | undefined;
  new: Row | undefined;
}

export interface DeleteOptions {
  /** Applies only if the row has this version, or with 0, does not exist. */
  ifVersion?: number;
  /** Applies only if the row's time is not later. The unit is yours. */
  time?: U64;
  /** The same, for a time from a clock that may be wrong. */
  at?: Date;
}

export interface PutOptions extends DeleteOptions {
  /** The row's place in the table's index. A put without it takes the row out of the index. */
  index?: U64;
  /** The row expires after this long. */
  ttl?: Seconds;
  /** The row expires when it would have. */
  keepExpiry?: boolean;
}

/** For a conflict, `version` is the one that the row has instead, or 0 if there is no row. */
export type WriteOutcome = { outcome: "done" | "conflict"; version: number } | { outcome: "outdated" | "ahead" };

export interface WireRow {
  key: string;
  value: string;
  value_base64?: string;
  version: number;
  stamp: number;
  index?: string | null;
  time?: string | null;
  expires_at?: string | null;
}

export type WireChange = Omit<RowChange, "old" | "new"> & { old: WireRow | null; new: WireRow | null };

function encodeU64(what: string, value: U64): string {
  if ((typeof value === "bigint" || Number.isSafeInteger(value)) && value >= 0 && value <= U64_MAX) return `${value}`;
  throw invalid(`${what} must be a whole number from 0 to 2^64 - 1, and a bigint from 2^53 on`);
}

export function encodeRanges(ranges: readonly IndexRange[]): string[][] {
  return ranges.map((range) => range.map((end) => encodeU64("the end of a range", end)));
}

export function encodeDelete(key: string, options: DeleteOptions): object {
  return { ...encodeConditions(key, options), delete: true };
}

export function encodePut(key: string, value: Bytes, options: PutOptions): object {
  const { index, ttl, keepExpiry } = options;
  const write = { ...encodeConditions(key, options), ...encodeBytes("value", value, VALUE_BYTES_MAX) };
  if (ttl !== undefined && keepExpiry) throw invalid("a put has a time to live or keeps the expiry, not both");
  if (index !== undefined) write.index = encodeU64("the index", index);
  if (ttl !== undefined) write.ttl = checkSeconds("the time to live", ttl, 0.001, TTL_MAX);
  if (keepExpiry) write.keep_expiry = true;
  return write;
}

function encodeConditions(key: string, { ifVersion, time, at }: DeleteOptions): Record<string, unknown> {
  const write: Record<string, unknown> = { key: checkLabel("the key", key) };
  if (time !== undefined && at !== undefined) throw invalid("a write has `time` or `at`, not both");
  if (ifVersion !== undefined) write.if_version = checkInteger("the version", ifVersion, 0, Number.MAX_SAFE_INTEGER);
  if (time !== undefined) write.time = encodeU64("the time", time);
  if (at !== undefined) write.at = checkDate("the time", at).toISOString();
  return write;
}

export function decodeRow(row: WireRow): Row {
  return {
    key: row.key,
    value: decodeBytes(row.value, row.value_base64),
    version: row.version,
    stamp: row.stamp,
    index: row.index ? BigInt(row.index) : undefined,
    time: row.time ? BigInt(row.time) : undefined,
    expiresAt: row.expires_at ? new Date(row.expires_at) : undefined,
  };
}

export function decodeChange(change: WireChange): RowChange {
  const decode = (row: WireRow | null) => (row ? decodeRow(row) : undefined);
  return { ...change, old: decode(change.old), new: decode(change.new) };
}
