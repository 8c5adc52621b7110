/** @import { Area, Failure, Feature, FeatureInput, Step, Watch, Written } from "./types.js" */
import { formatJson, parseJson } from "./json.js";

const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** @param {Failure} failure */
  constructor({ code, message, outcome_unknown: unknown }) {
    super(unknown ? `${message} (the change may or may not have been made)` : message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof ApiError ? error.code : "");
/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} name */
function segment(name) {
  // A browser resolves these even when encoded, so the request would go to the parent resource.
  if (["", ".", ".."].includes(name)) {
    throw new ApiError({ code: "invalid", message: `A browser cannot address the name “${name}”.` });
  }
  return encodeURIComponent(name);
}

/**
 * @param {string} key
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
async function request(key, method, path, body) {
  let response, text;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${key}`, ...(body ? { "content-type": "application/json" } : {}) },
      body: body ? formatJson(body) : undefined,
      credentials: "omit", // Keeps the browser's own password prompt away on a 401.
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    const message = "The bridge did not answer";
    throw new ApiError({ code: "unavailable", message, outcome_unknown: method !== "GET" });
  }
  if (response.ok) return text ? parseJson(text) : null;
  let failure;
  try {
    failure = JSON.parse(text).error;
  } catch {
    failure = null;
  }
  throw new ApiError(failure?.code ? failure : { code: "unavailable", message: `HTTP status ${response.status}` });
}

/** @param {string} key @returns {Promise<string[]>} */
export async function listTables(key) {
  if (!/^[ -~]+$/.test(key)) throw new ApiError({ code: "denied", message: "A key is plain ASCII." });
  /** @type {{tables: {name: string}[]}} */
  const { tables } = await request(key, "GET", "tables");
  return tables.map((table) => table.name).sort();
}

export class Table {
  /** @param {string} key @param {string} name */
  constructor(key, name) {
    this.key = key;
    this.name = name;
  }

  /** @param {string} method @param {string} path @param {unknown} [body] */
  async #call(method, path, body) {
    return request(this.key, method, `tables/${segment(this.name)}${path}`, body);
  }

  async make() {
    await this.#call("PUT", "");
  }

  /** @returns {Promise<number>} */
  async size() {
    return (await this.#call("GET", "")).features;
  }

  async keepsHistory() {
    return Boolean((await this.#call("GET", "")).history);
  }

  /**
   * @param {string} id
   * @param {{from: string, to?: string, cursor?: string | null, limit: number}} page
   * @returns {Promise<{features: Step[], next: string | null}>}
   */
  async history(id, page) {
    const given = Object.entries(page).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
    return this.#call("GET", `/features/${segment(id)}/history?${new URLSearchParams(given)}`);
  }

  /**
   * The first features in a box: none only if it has none.
   * @param {number[]} bbox
   * @param {number} limit
   * @returns {Promise<{features: Feature[], more: boolean}>}
   */
  async sample(bbox, limit) {
    for (let cursor; ;) {
      const { features, next } = await this.#call("POST", "/query", { bbox, limit, cursor });
      if (features.length || !next) return { features, more: Boolean(next) };
      cursor = next;
    }
  }

  /** @param {string} id @returns {Promise<Feature>} */
  async get(id) {
    return this.#call("GET", `/features/${segment(id)}`);
  }

  /** @param {string} id @param {FeatureInput} feature @returns {Promise<Written>} */
  async create(id, feature) {
    return this.#call("PUT", `/features/${segment(id)}?version=0`, { ...feature, id });
  }

  /** @param {Feature} feature @returns {Promise<Written>} */
  async edit(feature) {
    return this.#call("POST", `/features/${segment(feature.id)}/edit?version=${feature.version}`, feature);
  }

  /** @param {Feature} feature @param {"save" | "revert"} how @returns {Promise<Written>} */
  async settle({ id, version }, how) {
    return this.#call("POST", `/features/${segment(id)}/${how}?version=${version}`);
  }

  /** @param {Feature} feature */
  async remove({ id, version }) {
    await this.#call("DELETE", `/features/${segment(id)}?version=${version}`);
  }

  /** @param {number} limit */
  async watches(limit) {
    /** @type {Watch[]} */
    let watches = [];
    let cursor = "";
    do {
      const page = await this.#call("GET", cursor ? `/watches?cursor=${encodeURIComponent(cursor)}` : "/watches");
      watches = watches.concat(page.watches);
      cursor = page.next;
    } while (cursor && watches.length < limit);
    return { watches: watches.slice(0, limit), more: Boolean(cursor) || watches.length > limit };
  }

  /** @param {string} name @param {Area} area @param {string} queue */
  async watch(name, area, queue) {
    await this.#call("PUT", `/watches/${segment(name)}`, { ...area, queue });
  }

  /** Gives a watch another area, and keeps its other members. @param {Watch} watch @param {Area} area */
  async reshape(watch, area) {
    const none = { bbox: undefined, circle: undefined, polygons: undefined, corridor: undefined, edges: undefined };
    await this.#call("PUT", `/watches/${segment(watch.name)}?replace=true`, { ...watch, ...none, ...area });
  }

  /** @param {string} name */
  async unwatch(name) {
    await this.#call("DELETE", `/watches/${segment(name)}`);
  }
}
