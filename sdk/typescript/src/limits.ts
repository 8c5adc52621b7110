// The cluster's limits. They are checked before batching, so that one caller's mistake fails no other's request.

import { FabriqError, invalid } from "./error.js";

/** A span of time in seconds. It may have a fraction. */
export type Seconds = number;

const DAY = 86_400;

export const BODY_BYTES_MAX = 1 << 20;
export const VALUE_BYTES_MAX = 64 << 10;
export const HEADERS_MAX = 64;
export const HEADER_BYTES_MAX = (1 << 20) + (8 << 10);
export const ERROR_BYTES_MAX = 2048;
export const ITEMS_MAX = 1000;
export const RECORDS_MAX = 10_000;
export const ABSENCE_MAX = 3600;
export const PREFETCH_MAX = 100_000;
export const TIMEOUT_MAX = 300;
export const DELAY_MAX = 366 * DAY;
export const TTL_MAX = 3660 * DAY;
/** The longest that a timer of Node's can run. */
export const TIMER_MAX = 24 * DAY;
const LABEL_BYTES_MAX = 512;

/** Checks the name of a queue, topic or table, which is then safe in a path. */
export function checkName(name: string): string {
  if (typeof name === "string" && /^[\w-][\w.-]{0,127}$/.test(name)) return name;
  const shown = JSON.stringify(String(name).slice(0, 40));
  throw invalid(`${shown} is not a valid name: use 1 to 128 ASCII letters, digits, -, _ and ., not starting with .`);
}

export function checkSize(what: string, size: number, limit: number, unit = "bytes"): void {
  if (size <= limit) return;
  throw new FabriqError("too_large", `${what} is too large: ${size} ${unit}, and the limit is ${limit} ${unit}`);
}

export function checkLabel(what: string, label: string): string {
  if (typeof label !== "string" || !label.isWellFormed()) throw invalid(`${what} is not well-formed text`);
  if (label === "") throw invalid(`${what} is empty`);
  checkSize(what, Buffer.byteLength(label), LABEL_BYTES_MAX);
  return label;
}

export function checkSeconds(what: string, span: Seconds, min: Seconds, max: Seconds): Seconds {
  if (typeof span === "number" && span >= min && span <= max) return span;
  throw invalid(`${what} must be from ${min} to ${max} seconds, not ${span}`);
}

export function checkInteger(what: string, value: number, min: number, max: number): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw invalid(`${what} must be a whole number from ${min} to ${max}, not ${value}`);
}

export function checkLease(lease: Seconds | undefined): Seconds | undefined {
  return lease === undefined ? undefined : checkSeconds("the lease", lease, 0.1, DAY / 2);
}

export function checkDate(what: string, date: Date): Date {
  if (date instanceof Date && date.getTime() >= 0 && date.getUTCFullYear() < 9999) return date;
  throw invalid(`${what} is not a valid date`);
}
