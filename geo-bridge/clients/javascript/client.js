// Creates, edits and reverts a feature over HTTP, and prints the table's changes from the WebSocket.
import { once } from "node:events";
import { createInterface } from "node:readline";

/** @typedef {{state: string, geometry: {coordinates: number[]}, properties: object}} Feature */

const [bridge, table] = process.argv.slice(2);
const key = process.env.GEO_KEY;
if (!table || !key) fail("usage: GEO_KEY=KEY:SECRET client.js BRIDGE_URL TABLE");
const tableUrl = new URL(`v1/tables/${table}`, bridge).href;

await call("PUT", "");
await follow();
console.log("ready: Enter creates, edits and reverts a feature, and Ctrl-D ends");
for await (const _ of createInterface(process.stdin)) await createEditRevert();
process.exit();

async function createEditRevert() {
  const { results } = await call("POST", "/features", point(2.35, 48.86, "new"));
  const { id, version } = results[0];
  console.log(`created ${id}`);
  // Each step names the version that it builds on, and is a conflict if another writer got in between.
  const path = `/features/${encodeURIComponent(id)}`;
  const edited = await call("POST", `${path}/edit?version=${version}`, point(2.36, 48.87, "moved"));
  await call("POST", `${path}/revert?version=${edited.version}`);
}

/** @param {number} longitude @param {number} latitude @param {string} note */
function point(longitude, latitude, note) {
  const geometry = { type: "Point", coordinates: [longitude, latitude] };
  return { type: "Feature", geometry, properties: { by: "javascript", note } };
}

/** @param {string} method @param {string} path @param {object} [body] */
async function call(method, path, body) {
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch(tableUrl + path, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) fail(await response.text());
  return response.status === 204 ? null : response.json();
}

/** Once this resolves, every later write is printed. */
async function follow() {
  const socket = new WebSocket(`${tableUrl.replace(/^http/, "ws")}/feed`);
  socket.onopen = () => socket.send(JSON.stringify({ auth: key, bbox: [-180, -90, 180, 90] }));
  socket.onclose = socket.onerror = () => fail("the feed has ended");
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "error") fail(data);
    if (message.type === "ready") socket.dispatchEvent(new Event("ready"));
    for (const { id, feature } of message.changes ?? []) console.log(`change ${id} ${describe(feature)}`);
  };
  await once(socket, "ready");
}

/** @param {Feature | null} feature */
function describe(feature) {
  if (!feature) return "gone";
  return `${feature.state} ${JSON.stringify(feature.geometry.coordinates)} ${JSON.stringify(feature.properties)}`;
}

/** @param {string} reason @returns {never} */
function fail(reason) {
  console.error(reason);
  process.exit(1);
}
