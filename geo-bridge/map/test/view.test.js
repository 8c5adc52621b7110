import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { api, BRIDGE_KEY, linkWith, TABLE, until, write } from "./bridge.js";
import { launch, SCREENS, Window } from "./window.js";

const LINK = linkWith(BRIDGE_KEY);
const COAST = [37.808, -122.41, 18];
const WORLD = [20, 0, 2];

let browser, ann, page;
const fence = (name, area) => api("PUT", `/watches/${name}`, { ...area, queue: `${TABLE}-events` });
const refusal = (code) => JSON.stringify({ type: "error", error: { code, message: "", outcome_unknown: false } });
const boxes = (selector) => page.locator(selector).filter({ visible: true })
  .evaluateAll((elements) => elements.map((element) => element.getBoundingClientRect().toJSON()));
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

async function goLive(view) {
  await ann.visit(LINK, view);
  await ann.sees("#status", "Live");
}

before(async () => {
  browser = await launch();
  await api("PUT", "");
});

beforeEach(async () => {
  ann = await Window.open(browser, SCREENS.phone);
  page = ann.page;
});

afterEach(async () => {
  await page.context().close();
  assert.deepEqual(ann.problems, []);
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
});

test("at full zoom the basemap gives the canvas no curve that is far larger than a tile", async () => {
  // The cost of a stroke follows from its size, which unlike its time does not depend on the machine's load.
  await page.addInitScript(() => {
    globalThis.farthest = 0;
    const { prototype } = globalThis.Path2D;
    for (const name of ["lineTo", "quadraticCurveTo"]) {
      const draw = prototype[name];
      prototype[name] = function (...pixels) {
        globalThis.farthest = Math.max(globalThis.farthest, ...pixels.map(Math.abs));
        draw.apply(this, pixels);
      };
    }
  });
  await goLive(COAST);
  const farthest = await until("the coast", () => page.evaluate(() => globalThis.farthest));
  assert(farthest < 1000, `a path goes ${farthest} pixels from its tile`);
});

test("a greeting that came too late is not taken for a wrong key", async () => {
  let sockets = 0;
  await page.routeWebSocket(/feed$/, (socket) =>
    (sockets++ ? socket.connectToServer() : socket.onMessage(() => socket.send(refusal("denied")))));
  await goLive(WORLD);
  assert.equal(sockets, 2);
});

test("a key that may not read the table is told so", async () => {
  await page.routeWebSocket(/feed$/, (socket) => socket.onMessage(() => {
    socket.send(refusal("forbidden"));
    socket.close({ code: 1008 });
  }));
  await ann.visit(LINK, WORLD);
  await ann.sees("#notice", "may not read this table");
  await ann.sees("#status", "Disconnected");
  assert(await page.isHidden("#gate"));
});

test("a quiet bridge is shown as live and a frozen one is not, and leaves a gap among the events", async () => {
  let frozen = false;
  await page.clock.install();
  let heartbeats = 0;
  let sockets = 0;
  await page.routeWebSocket(/feed$/, (socket) => {
    sockets += 1;
    socket.connectToServer().onMessage((message) => {
      if (frozen) return;
      socket.send(message);
      if (JSON.parse(message).type === "heartbeat") heartbeats += 1;
    });
  });
  const comesTo = (status) => until(status, async () => {
    if (await page.textContent("#status") === status) return true;
    await page.clock.fastForward(500);
  });
  await goLive(WORLD);
  // Seven seconds pass for the page, with nothing but a heartbeat in the middle.
  await page.clock.runFor(3000);
  await until("a heartbeat", () => heartbeats);
  await page.clock.runFor(4000);
  assert.deepEqual([await page.textContent("#status"), sockets], ["Live", 1]);
  frozen = true;
  await comesTo("Reconnecting");
  frozen = false;
  await comesTo("Live");
  await ann.sees("#events li", "Crossings may be missing");
});

test("at full zoom, only what is on the screen counts as in view, and labels keep apart", async () => {
  await goLive(COAST);
  await write("beyond", ann.beside(SCREENS.phone.width / 2 + 6, 0));
  await write("within", ann.beside(0, -52));
  await ann.shows(ann.beside(0, -52), "clean");
  await ann.sees("#count", /^1 in view/);
  for (const name of ["Depot", "Loading-bay", "Yard"]) {
    await fence(name, { bbox: [...ann.beside(-40, 40), ...ann.beside(40, -40)] });
  }
  // A crossing makes the page list the fences at once.
  await write("within", ann.beside(0, 0));
  await write("within", ann.beside(0, -52));
  await until("three labels", async () => (await boxes(".fence-label span")).length === 3);
  const labels = await boxes(".fence-label span");
  assert(labels.every((label) => labels.every((other) => other === label || !overlap(label, other))));
  const [labelLevel, pointLevel] = await Promise.all([".fence-label", "canvas.points"].map((selector) =>
    page.locator(selector).first().evaluate((element) =>
      Number(globalThis.getComputedStyle(element.closest(".leaflet-pane")).zIndex))));
  assert(labelLevel < pointLevel, "features are drawn over labels");
  await ann.screenshot("labels");
});

test("at full zoom, a polygon drawn while panning across 180 degrees goes the short way", async () => {
  await goLive([40, 179.9998, 18]);
  const corners = [[-40, -60], [-40, 60], [120, 60], [120, -60], [-40, -60]].map((pixel) => ann.beside(...pixel));
  await page.click("[data-tool=polygon]");
  for (const corner of corners.slice(0, 2)) await ann.click(corner);
  await ann.panTo(ann.beside(80, 0));
  for (const corner of corners.slice(2)) await ann.click(corner);
  await ann.nameFence("Seam");
  const { polygons } = (await api("GET", "/watches")).watches.find(({ name }) => name === "Seam");
  const lons = polygons.coordinates[0].map(([lon]) => lon);
  assert(Math.max(...lons) - Math.min(...lons) < 0.001, `longitudes ${lons}`);
});

test("on narrow screens the editor leaves its marker free, and the controls stay on the screen", async () => {
  for (const [width, height] of [[320, 640], [667, 375], [780, 700], [905, 700]]) {
    await page.setViewportSize({ width, height });
    await goLive(WORLD);
    await page.click("[data-tool=point]");
    await ann.click(ann.beside(0, 50));
    await ann.sees("#feature-title", "New point");
    const [[pin], [editor]] = [await boxes(".pin"), await boxes("#editor")];
    assert(!overlap(pin, editor), `the editor covers its marker at ${width}`);
    for (const box of await boxes("header :is(button, select, span), #tools button, #editor button, .pin")) {
      const fits = box.left >= 0 && box.top >= 0 && box.right <= width && box.bottom <= height;
      assert(fits, `${JSON.stringify(box)} is off a screen of ${width}`);
    }
    await ann.screenshot(`narrow-${width}`);
  }
});

test("a large table opens on all of its features", async () => {
  const at = (coordinates) => ({ type: "Feature", geometry: { type: "Point", coordinates }, properties: {} });
  for (const id of ["within", "beyond"]) await api("DELETE", `/features/${id}`);
  // Whichever corner comes first, it fills the first page.
  const features = [[10, 50], [14, 46]].flatMap(([lon, lat]) =>
    Array.from({ length: 1001 }, (_, index) => at([lon + index / 10_000, lat])));
  await api("POST", "/features", { type: "FeatureCollection", features });
  await ann.visit(LINK, null);
  await ann.sees("#count", "2,002 in view");
});
