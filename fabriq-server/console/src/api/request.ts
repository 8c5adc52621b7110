// Requests to the node's HTTP API. Each has a time-out.

import { ApiError, hasCode } from "./errors";
import { credential, deny } from "./session";
import type { Key } from "./types";

/** A node gives up on the cluster after 15 s, and says so. */
const TIMEOUT_MS = 20_000;
/** For what a node answers from its own memory. */
const PROBE_TIMEOUT_MS = 5000;
const PROBE_EVERY_MS = 2000;
const LONG_TIMEOUT_MS = 10 * 60_000;

type Method = "GET" | "PUT" | "POST" | "PATCH" | "DELETE";

interface Options {
  signal: AbortSignal;
  body?: object;
  timeoutMs?: number;
  /** Whether it changes nothing, although it is no GET. */
  isRead?: boolean;
}

async function request<T>(method: Method, path: string, options: Options): Promise<T> {
  const { signal, body, timeoutMs = TIMEOUT_MS, isRead = method === "GET" } = options;
  const sentWith = credential.value;
  const unanswered = (message: string) => new ApiError("unreachable", message, !isRead);
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), timeoutMs);
  let response, text;
  try {
    response = await fetch(`../v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${sentWith}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
      credentials: "omit",
      cache: "no-store",
      signal: AbortSignal.any([signal, timeout.signal]),
    });
    text = await response.text();
  } catch {
    throw unanswered(signal.reason instanceof ApiError ? signal.reason.message : "This node does not answer");
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) deny(sentWith);
  if (response.status === 204) return undefined as T;
  const answer = parse(text);
  if (response.ok && answer) return answer;
  const error = answer?.error;
  if (error?.code) throw new ApiError(error.code, error.message, error.outcome_unknown && !isRead);
  throw unanswered(`No usable answer (HTTP ${response.status})`);
}

/** A proxy's error page, for one, is no JSON. */
function parse(text: string) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A read with a body is posted. */
export const read = <T>(path: string, signal: AbortSignal, body?: object) =>
  request<T>(body ? "POST" : "GET", path, { signal, body, isRead: true });

/** Asks for the caller's own key, which tells soon whether the node is there. */
export const probe = (signal: AbortSignal) => request<Key>("GET", "key", { signal, timeoutMs: PROBE_TIMEOUT_MS });

export const change = <T = void>(method: Exclude<Method, "GET">, path: string, signal: AbortSignal, body?: object) =>
  request<T>(method, path, { signal, body });

/** For a request whose time grows with the queue. It waits for minutes, but only while the node answers probes. */
async function longRequest<T>(method: Method, path: string, options: Options) {
  const watch = new AbortController();
  const timer = setInterval(() => probe(watch.signal).catch((error) => watch.abort(error)), PROBE_EVERY_MS);
  try {
    const signal = AbortSignal.any([options.signal, watch.signal]);
    return await request<T>(method, path, { ...options, signal, timeoutMs: LONG_TIMEOUT_MS });
  } finally {
    clearInterval(timer);
    watch.abort();
  }
}

export const longRead = <T>(path: string, signal: AbortSignal, body?: object) =>
  longRequest<T>(body ? "POST" : "GET", path, { signal, body, isRead: true });

export async function longChange<T>(path: string, signal: AbortSignal, body: object) {
  try {
    return await longRequest<T>("POST", path, { signal, body });
  } catch (error) {
    if (!(error instanceof ApiError) || hasCode(error, "invalid", "denied", "forbidden", "not_found")) throw error;
    // It works in steps, and the error tells only of the last one.
    throw new ApiError(error.code, error.message, true);
  }
}
