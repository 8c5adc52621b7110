import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";

export const { BRIDGE_URL, BRIDGE_KEY } = process.env;
assert(BRIDGE_URL && BRIDGE_KEY, "set BRIDGE_URL and BRIDGE_KEY to a running geo-bridge and its KEY:SECRET");

export const TABLE = `map-test-${randomBytes(4).toString("hex")}`;
const DEADLINE_MS = 15_000;

export const linkWith = (key) => `table=${TABLE}&key=${encodeURIComponent(key)}`;

/** Calls the API under the test's table, with text both ways. Gives the answer, or null for a 404. */
export async function apiText(method, path, body) {
  const response = await fetch(new URL(`/v1/tables/${TABLE}${path}`, BRIDGE_URL), {
    method,
    headers: { authorization: `Bearer ${BRIDGE_KEY}`, "content-type": "application/json" },
    body,
    signal: AbortSignal.timeout(DEADLINE_MS),
  });
  const text = await response.text();
  if (response.status === 404) return null;
  assert(response.ok, `${method} ${path}: ${response.status} ${text}`);
  return text || "{}";
}

export const api = async (method, path, body) => JSON.parse(await apiText(method, path, body && JSON.stringify(body)));

export const read = (id) => api("GET", `/features/${encodeURIComponent(id)}`);

export async function write(id, coordinates, properties = {}) {
  const feature = { type: "Feature", id, geometry: { type: "Point", coordinates }, properties };
  assert(await api("PUT", `/features/${encodeURIComponent(id)}`, feature), "the table is missing");
}

/** Polls until `check` gives something truthy, and returns that. */
export async function until(what, check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    const result = await check();
    if (result) return result;
    assert(Date.now() < deadline, `timed out waiting for ${what}`);
    await new Promise((resolve) => setTimeout(resolve, 40));
  }
}
