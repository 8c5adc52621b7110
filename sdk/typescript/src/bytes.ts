// Bodies, values and headers, to and from the API's JSON.

import { invalid } from "./error.js";
import { checkLabel, checkSize, HEADER_BYTES_MAX, HEADERS_MAX } from "./limits.js";

/** Text is stored as UTF-8. */
export type Bytes = string | Uint8Array;
/** A list repeats the name, once for each of its values. */
export type Headers = Readonly<Record<string, Bytes | readonly Bytes[]>>;
/** A value is a string if it is UTF-8, and a list if its name is repeated. */
export type ReceivedHeaders = Record<string, string | Buffer | Buffer[]>;
export type WireHeaders = Record<string, string | { base64: string | string[] }>;

/** JSON takes six bytes for each of these, which could put a request past its limit. */
// eslint-disable-next-line no-control-regex
const CONTROL = /[\x00-\x08\x0b\x0c\x0e-\x1f]/;

function sizeOf(what: string, bytes: Bytes): number {
  if (typeof bytes === "string" || bytes instanceof Uint8Array) return Buffer.byteLength(bytes);
  throw invalid(`${what} must be a string or a Uint8Array`);
}

function isPlain(bytes: Bytes): bytes is string {
  return typeof bytes === "string" && !CONTROL.test(bytes) && bytes.isWellFormed();
}

function base64(bytes: Bytes): string {
  return Buffer.from(bytes).toString("base64");
}

/** An object with `member`, or with `member_base64`. */
export function encodeBytes(member: string, bytes: Bytes, limit: number): Record<string, unknown> {
  checkSize(`the ${member}`, sizeOf(`the ${member}`, bytes), limit);
  const encoded: Record<string, unknown> = {};
  if (isPlain(bytes)) encoded[member] = bytes;
  else encoded[`${member}_base64`] = base64(bytes);
  return encoded;
}

export function decodeBytes(text: string, base64: string | undefined): Buffer {
  return base64 === undefined ? Buffer.from(text) : Buffer.from(base64, "base64");
}

/** Adds `extra` only if there is room for all of it. */
export function encodeHeaders(headers: Headers, extra: Headers = {}): WireHeaders {
  const own = Object.entries(headers);
  const all = [...own, ...Object.entries(extra)];
  const total = measure(all);
  const hasRoom = total.count <= HEADERS_MAX && total.bytes <= HEADER_BYTES_MAX;
  const { count, bytes } = hasRoom ? total : measure(own);
  checkSize("the list of headers", count, HEADERS_MAX, "headers");
  checkSize("the list of headers", bytes, HEADER_BYTES_MAX);
  return Object.fromEntries((hasRoom ? all : own).map(([name, value]) => [name, encodeValue(value)]));
}

function measure(headers: [string, Headers[string]][]): { count: number; bytes: number } {
  let count = 0;
  let bytes = 0;
  for (const [name, values] of headers) {
    checkLabel("a header name", name);
    if (isList(values) && values.length === 0) throw invalid("a header has no value");
    for (const value of isList(values) ? values : [values]) {
      count++;
      bytes += Buffer.byteLength(name) + sizeOf("a header's value", value);
    }
  }
  return { count, bytes };
}

function isList(value: Headers[string]): value is readonly Bytes[] {
  return Array.isArray(value);
}

function encodeValue(value: Headers[string]): WireHeaders[string] {
  if (isList(value)) return { base64: value.map(base64) };
  return isPlain(value) ? value : { base64: base64(value) };
}

export function decodeHeaders(headers: WireHeaders): ReceivedHeaders {
  const decode = (text: string) => Buffer.from(text, "base64");
  const entries = Object.entries(headers).map(([name, value]) => {
    if (typeof value === "string") return [name, value];
    return [name, Array.isArray(value.base64) ? value.base64.map(decode) : decode(value.base64)];
  });
  return Object.fromEntries(entries) as ReceivedHeaders;
}
