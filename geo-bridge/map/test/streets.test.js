import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { api, BRIDGE_KEY, linkWith } from "./bridge.js";
import { serve } from "./command.js";
import { archiveOf, streetTile, TILE_MIDDLE, TILE_TYPES } from "./tiles.js";
import { launch, SCREENS, Window } from "./window.js";

const RED = "#c03020";
const MAJOR_ROAD = "#435973";
const CREDIT = '<a href="#">Surveyors</a><img class="injected">';

let browser, directory, ann, page;

/** Opens the map of a bridge with these flags, at full zoom. */
async function open(t, ...flags) {
  ann.origin = await serve(t, ...flags);
  await ann.visit(linkWith(BRIDGE_KEY), [...TILE_MIDDLE, 18]);
  await ann.sees("#status", "Live");
}

async function file(bytes) {
  const name = path.join(directory, "streets.pmtiles");
  await writeFile(name, bytes);
  return name;
}

/** A host other than the bridge's, for as long as a test lasts. */
async function host(t, answer) {
  const server = createServer(({ url }, response) =>
    response.setHeader("access-control-allow-origin", "*").end(answer(url)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const address = `127.0.0.1:${server.address().port}`;
  ann.otherHosts.push(address);
  return `http://${address}`;
}

const redImage = async () => Buffer.from(await page.evaluate((fillStyle) => {
  const canvas = Object.assign(document.createElement("canvas"), { width: 256, height: 256 });
  Object.assign(canvas.getContext("2d"), { fillStyle }).fillRect(0, 0, 256, 256);
  return canvas.toDataURL().split(",")[1];
}, RED), "base64");

const libraries = () => page.evaluate(() =>
  ["pmtiles", "protomapsL", "maplibregl"].filter((name) => name in globalThis));

before(async () => {
  browser = await launch();
  directory = await mkdtemp(path.join(tmpdir(), "map-test-"));
  await api("PUT", "");
});

beforeEach(async () => {
  ann = await Window.open(browser, SCREENS.phone);
  page = ann.page;
});

afterEach(async () => {
  const injected = await page.locator(".injected").count();
  await page.context().close();
  assert.deepEqual([ann.problems, injected], [[], 0]);
});

after(async () => {
  await browser?.close();
  await rm(directory, { recursive: true });
  await api("DELETE", "");
});

test("raster tiles come from an address, with a credit that stays text and no library", async (t) => {
  const image = await redImage();
  await open(t, "--tiles", `${await host(t, () => image)}/{z}/{x}/{y}.png`, "--attribution", CREDIT);
  await ann.hasColour(ann.beside(0, 0), RED);
  await ann.sees(".leaflet-control-attribution", CREDIT);
  assert.deepEqual(await libraries(), []);
});

test("raster tiles come from a file, also beyond its deepest zoom", async (t) => {
  await open(t, "--tiles", await file(archiveOf(await redImage(), TILE_TYPES.png, { attribution: CREDIT })));
  await ann.hasColour(ann.beside(0, 0), RED);
  await ann.sees(".leaflet-control-attribution", /Surveyors$/);
  assert.deepEqual(await libraries(), ["pmtiles"]);
});

for (const [schema, tile] of [
  ["Protomaps", streetTile(["roads"], { kind: "major_road" })],
  ["OpenMapTiles", streetTile(["transportation", "transportation_name"], { class: "primary" })],
]) test(`vector tiles of the ${schema} schema come from a file, and need no other host`, async (t) => {
  await open(t, "--tiles", await file(archiveOf(tile, TILE_TYPES.vector, {})));
  await ann.hasColour(ann.beside(0, 0), MAJOR_ROAD);
  await ann.screenshot(`streets-${schema}`);
});

test("a style is drawn, or else the map says that it needs WebGL", async (t) => {
  const address = await host(t, (url) => (url === "/style.json" ? JSON.stringify({
    version: 8,
    sources: { streets: { type: "vector", tiles: [`${address}/{z}/{x}/{y}`], maxzoom: 14, attribution: CREDIT } },
    layers: [{
      id: "roads",
      type: "line",
      source: "streets",
      "source-layer": "roads",
      paint: { "line-color": RED, "line-width": 12 },
    }],
  }) : streetTile(["roads"], {})));
  const hasWebGl = await page.evaluate(() => Boolean(document.createElement("canvas").getContext("webgl2")));
  await open(t, "--tiles", `${address}/style.json`);
  if (!hasWebGl) return ann.sees("#toast", "needs WebGL");
  await ann.hasColour(ann.beside(0, 0), RED);
  await ann.sees(".leaflet-control-attribution", /Surveyors$/);
  const street = ann.beside(0, 0);
  await ann.panTo(ann.beside(0, -60));
  await ann.hasColour(street, RED);
});
