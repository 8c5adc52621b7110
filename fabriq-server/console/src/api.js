// The node's HTTP API, called with the key of this tab.

const STORED_AS = "fabriq-key";
/** A node gives up on the cluster after 15 s, and says so. Only a read that it never answers takes longer. */
const READ_TIMEOUT_MS = 25_000;

export const session = {
  /** What the node last said of the key. @type {import("./types.js").Key | undefined} */
  key: undefined,
  onDenied() {},
  get credential() {
    return sessionStorage.getItem(STORED_AS);
  },
  set credential(value) {
    this.key = undefined;
    if (value) sessionStorage.setItem(STORED_AS, value);
    else sessionStorage.removeItem(STORED_AS);
  },
};

export class ApiError extends Error {
  /** @param {{code: string, message: string, outcome_unknown: boolean}} error The API's, or `unreachable`. */
  constructor({ code, message, outcome_unknown }) {
    super(message);
    this.code = code;
    this.outcomeUnknown = outcome_unknown;
  }
}

/**
 * @param {string} method @param {string} path @param {{body?: object, signal?: AbortSignal}} [options]
 * @returns {Promise<any>}
 */
export async function call(method, path, { body, signal } = {}) {
  const { credential } = session;
  const unanswered = (/** @type {string} */ message) =>
    new ApiError({ code: "unreachable", message, outcome_unknown: method !== "GET" });
  const response = await fetch(`../v1/${path}`, {
    method,
    headers: { authorization: `Bearer ${credential}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    credentials: "omit",
    cache: "no-store",
    signal,
  }).catch(() => Promise.reject(unanswered("This node does not answer")));
  if (response.status === 204) return undefined;
  if (response.status === 401 && credential === session.credential) session.onDenied();
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  throw answer?.error?.code ? new ApiError(answer.error) : unanswered(`No usable answer (HTTP ${response.status})`);
}

/** @param {string} path @param {AbortSignal} signal */
export async function read(path, signal) {
  const answer = await call("GET", path, { signal: AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT_MS)]) });
  signal.throwIfAborted();
  return answer;
}

/** @param {string} name */
export const queuePath = (name) => `queues/${encodeURIComponent(name)}`;

/**
 * @param {{prefix: string, cursor: string, limit: number}} page @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").QueuePage>}
 */
export function listQueues(page, signal) {
  const given = Object.entries(page).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return read(`queues?${new URLSearchParams(given)}`, signal);
}

export const seesEverything = () => session.key?.rights.some((right) => right.prefix === "") ?? true;

/** What the key may do, as a sentence. */
export function rights() {
  if (!session.key) return "";
  const each = session.key.rights
    .map(({ scope, name, prefix }) => `${scope} on ${name ?? (prefix ? `${prefix}*` : "every name")}`);
  return `This key has ${each.join(", ") || "no rights"}.`;
}

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof ApiError)) return String(error);
  const reason = error.message.replace(/`([^`]*)`/g, "“$1”").replace(/\.?$/, ".");
  const doubt = error.outcomeUnknown ? " It may have taken effect anyway." : "";
  if (error.code === "forbidden") return `Not allowed: ${reason} ${rights()}`;
  if (error.code === "unavailable") return `The cluster is unavailable: ${reason}${doubt}`;
  return reason[0].toUpperCase() + reason.slice(1) + doubt;
}
