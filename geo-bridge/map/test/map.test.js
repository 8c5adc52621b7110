import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { api, BRIDGE_KEY, read, TABLE, until, write } from "./bridge.js";
import { launch, Window } from "./window.js";

const BAY = [37.78, -122.36, 11];
const LINK = `table=${TABLE}&key=${encodeURIComponent(BRIDGE_KEY)}`;
const HOME = [-122.42, 37.76];
const AWAY = [-122.24, 37.8];
const HTML = '<img src=x class=injected onerror="console.error(1)">';

let browser, ann, bob;
const both = (action) => Promise.all([ann, bob].map(action));
const close = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) < 0.002;
const watch = async (name) => (await api("GET", "/watches")).watches.find((found) => found.name === name);

before(async () => {
  browser = await launch();
  [ann, bob] = await Promise.all([Window.open(browser), Window.open(browser)]);
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
});

test("a wrong key is refused, the right one signs in, and a missing table can be made", async () => {
  await ann.visit(`table=${TABLE}`, BAY);
  await ann.sees("#gate", "Sign in");
  await ann.page.fill("#gate-input", `${BRIDGE_KEY.split(":")[0]}:wrong`);
  await ann.page.click("#gate-submit");
  await ann.sees("#gate-error", "not accepted");
  await ann.screenshot("sign-in");
  await ann.page.fill("#gate-input", BRIDGE_KEY);
  await ann.page.click("#gate-submit");
  await ann.sees("#gate", "No such table");
  await ann.page.fill("#gate-input", "t".repeat(113));
  await ann.page.click("#gate-submit");
  await ann.sees("#gate-error", "1 to 112");
  await ann.page.fill("#gate-input", TABLE);
  await ann.page.click("#gate-submit");
  await ann.sees("#status", "Live");
  await ann.sees("#notice", "This table is empty");
  await ann.screenshot("empty");
  assert.deepEqual(ann.refusals.splice(0), [401]);
});

test("a link's key signs in and leaves the address bar", async () => {
  await bob.visit(LINK, BAY);
  await bob.sees("#status", "Live");
  assert.doesNotMatch(bob.page.url(), /key=/);
});

test("a feature written through the API appears and moves", async () => {
  await write("bus-1", [-122.46, 37.72], { kind: "bus" });
  await both((window) => window.shows([-122.46, 37.72], "clean"));
  await write("bus-1", [-122.44, 37.7], { kind: "bus" });
  await both((window) => window.shows([-122.44, 37.7], "clean"));
  await both((window) => window.shows([-122.46, 37.72], "nothing"));
});

test("a created feature reaches the other window", async () => {
  await ann.page.click("[data-tool=point]");
  await ann.click(HOME);
  await ann.page.fill("#feature-id", "van 7/a");
  await ann.page.fill("#properties", "{oops");
  await ann.page.click("#create");
  await ann.sees("#editor-error", "not valid JSON");
  await ann.page.fill("#properties", '{"kind": "van", "name": "Bread"}');
  await ann.page.click("#create");
  await ann.sees("#feature-state", "clean");
  await bob.shows(HOME, "clean");
  await bob.click(HOME);
  await bob.sees("#feature-title", "van 7/a");
  assert(close((await read("van 7/a")).geometry.coordinates, HOME));
});

test("a drag and a property edit are dirty in the other window", async () => {
  await ann.drag(HOME, AWAY);
  await bob.shows(AWAY, "dirty");
  await both((window) => window.sees("#feature-state", "dirty"));
  await ann.page.fill("#properties", '{"kind": "van", "name": "Cakes"}');
  await ann.page.click("#apply");
  await until("the new name", async () => (await bob.properties()).name === "Cakes");
  await bob.screenshot("dirty");
});

test("revert restores what was there before the first edit", async () => {
  await bob.page.click("#revert");
  await ann.shows(HOME, "clean");
  await both((window) => window.sees("#feature-state", "clean"));
  assert.equal((await ann.properties()).name, "Bread");
});

test("save keeps an edit", async () => {
  await ann.drag(HOME, AWAY);
  await bob.sees("#feature-state", "dirty");
  await ann.page.click("#save");
  await bob.shows(AWAY, "clean");
  const { state, geometry } = await read("van 7/a");
  assert.equal(state, "clean");
  assert(close(geometry.coordinates, AWAY));
});

test("a conflict is reported and overwrites nothing", async () => {
  await bob.page.fill("#properties", '{"kind": "van", "name": "Bob"}');
  await ann.page.fill("#properties", '{"kind": "van", "name": "Ann"}');
  await ann.page.click("#apply");
  await bob.sees("#feature-state", "dirty");
  await bob.page.click("#apply");
  await bob.sees("#editor-error", "Someone else changed");
  await bob.screenshot("conflict");
  assert.equal((await read("van 7/a")).properties.name, "Ann");
  await bob.page.click("#discard");
  assert.equal((await bob.properties()).name, "Ann");
  assert.deepEqual(bob.refusals.splice(0), [409]);
});

test("edits of different properties are both kept", async () => {
  await bob.page.fill("#properties", '{"kind": "van", "name": "Ann", "load": 3}');
  await ann.page.fill("#properties", '{"kind": "van", "name": "Anna"}');
  const version = await bob.page.textContent("#feature-facts");
  await ann.page.click("#apply");
  await until("the other's edit", async () => version !== await bob.page.textContent("#feature-facts"));
  await bob.page.click("#apply");
  await until("the merged edit", async () => (await ann.properties()).load === 3);
  assert.equal((await ann.properties()).name, "Anna");
});

test("delete removes it from both windows", async () => {
  await ann.page.click("#delete");
  await both((window) => window.shows(AWAY, "nothing"));
  await bob.sees("#toast", "was deleted");
  assert.equal(await read("van 7/a"), null);
  assert.deepEqual([...new Set(bob.refusals.splice(0))], [404]);
});

test("the editor does not hide the feature that it edits", async () => {
  const place = [-122.6, 37.88];
  await write("buoy", place);
  await ann.shows(place, "clean");
  await ann.click(place);
  await ann.sees("#feature-title", "buoy");
  await ann.page.click(".pin");
  await ann.page.click("#delete");
  await both((window) => window.shows(place, "nothing"));
});

test("editing a vehicle that keeps moving says what became of the edit", async () => {
  const stops = [0, 1, 2, 3].map((stop) => [-122.2 + stop * 0.02, 37.85]);
  const report = (stop) => write("taxi", stops[stop], { kind: "taxi" });
  const rename = async () => {
    await ann.page.fill("#properties", '{"kind": "taxi", "name": "Mine"}');
    await ann.page.click("#apply");
  };
  await report(0);
  await ann.shows(stops[0], "clean");
  await ann.click(stops[0]);

  // A report lands just before the edit.
  await ann.page.route(/\/edit\?/, (route) => report(1).then(() => route.continue()), { times: 1 });
  await rename();
  await ann.sees("#editor-error", "has just moved");
  assert.deepEqual(ann.refusals.splice(0), [409]);

  // One lands after it.
  await ann.page.click("#apply");
  await ann.sees("#feature-state", "dirty");
  await report(2);
  await ann.sees("#editor-error", "replaced your change");

  // One lands between the edit and the bridge's reading it back, which leaves the reply bare.
  await ann.page.route(/\/edit\?/, async (route) => {
    // Firefox's driver does not give a request's body, so the edit is made again here.
    const edit = { ...await read("taxi"), properties: { kind: "taxi", name: "Mine" } };
    const { type, id, version } = await api("POST", `/features/taxi/edit?version=${edit.version}`, edit);
    await report(3);
    await route.fulfill({ json: { type, id, version, geometry: null, properties: null } });
  }, { times: 1 });
  await rename();
  await ann.sees("#editor-error", "replaced your change");
  await ann.sees("#feature-facts", "37.85000, -122.14000");
  assert.deepEqual(await ann.properties(), { kind: "taxi" });
  await ann.page.click("#delete");
  await both((window) => window.shows(stops[3], "nothing"));
});

test("a drawn fence reports enter and exit in both windows", async () => {
  await ann.page.click("[data-tool=box]");
  await ann.drag([-122.45, 37.8], [-122.39, 37.75]);
  assert.equal(await ann.page.inputValue("#fence-queue"), `${TABLE}-events`);
  await ann.nameFence("Downtown");
  await write("bus-1", HOME, { kind: "bus" });
  await both((window) => window.sees("#events li", /enter\s*bus-1\s*Downtown/));
  await write("bus-1", AWAY, { kind: "bus" });
  await both((window) => window.sees("#events li", /exit\s*bus-1\s*Downtown/));
  await bob.sees(".fence-label span", "Downtown");
  await bob.sees("#pop-command", `fabriq pop ${TABLE}-events --follow`);
});

test("circles and polygons are drawn, and a fence is removed", async () => {
  await ann.page.click("[data-tool=circle]");
  await ann.drag([-122.27, 37.87], [-122.27, 37.9]);
  await ann.nameFence("Berkeley");
  const { circle } = await watch("Berkeley");
  assert(close(circle, [-122.27, 37.87]) && Math.abs(circle[2] - 3336) < 150, `circle ${circle}`);
  await ann.page.click("[data-tool=polygon]");
  const corners = [[-122.24, 37.75], [-122.16, 37.73], [-122.19, 37.68], [-122.24, 37.75]];
  for (const corner of corners) await ann.click(corner);
  await ann.nameFence("Airport");
  assert.equal((await watch("Airport")).polygons.coordinates.flat(Infinity).length, 8);
  await ann.screenshot("fences");
  await ann.page.getByTitle("Remove Berkeley").click();
  await ann.page.getByText("Remove?").click();
  await both((window) => window.loses("#fences li", "Berkeley"));
  assert.equal(await watch("Berkeley"), undefined);
});

test("HTML in a property, an id and a fence name stays text", async () => {
  const place = [-122.3, 37.66];
  await ann.page.click("[data-tool=circle]");
  await ann.drag(place, [-122.3, 37.68]);
  await ann.nameFence(HTML);
  await write(HTML, place, { name: HTML, kind: HTML });
  await bob.shows(place, "clean");
  await bob.page.mouse.move(...await bob.pixel(place));
  await bob.sees(".leaflet-tooltip", HTML);
  await bob.click(place);
  for (const part of ["#feature-title", "#legend", "#events b", "#events small", "#fences b", ".fence-label span"]) {
    await bob.sees(part, HTML);
  }
  assert.equal((await bob.properties()).name, HTML);
  await both(async ({ page }) => assert.equal(await page.locator(".injected").count(), 0));
});

test("features and fences work across 180 degrees and at world zoom", async () => {
  const [west, east] = [[179.5, -17], [-179.5, -17]];
  await write("west", west);
  await ann.visit(LINK, [-17, 179.9, 7]);
  await ann.sees("#status", "Live");
  await ann.shows(west, "clean");
  await ann.page.click("[data-tool=polygon]");
  for (const corner of [[179, -16], [-179, -16], [-179, -18], [179, -18], [179, -16]]) await ann.click(corner);
  await ann.nameFence("Date line");
  await write("east", east);
  await ann.shows(east, "clean");
  await ann.sees("#events li", /enter\s*east\s*Date line/);
  const label = await ann.page.locator(".fence-label span", { hasText: "Date line" }).boundingBox();
  const [meridian] = await ann.pixel([180, -16]);
  assert(Math.abs(label.x + label.width / 2 - meridian) < 5, "the fence is drawn the short way round");
  await ann.screenshot("date-line");
  await ann.visit(LINK, [20, -170, 2]);
  await ann.sees("#count", "4 in view");
  await ann.screenshot("world");
});

test("a polygon that is drawn while panning across 180 degrees is stored as it was seen", async () => {
  await ann.visit(LINK, [40, 178, 7]);
  await ann.sees("#status", "Live");
  await ann.page.click("[data-tool=polygon]");
  for (const corner of [[177, 41], [177, 39]]) await ann.click(corner);
  await ann.panTo([-178, 40]);
  for (const corner of [[-177, 39], [-177, 41], [177, 41]]) await ann.click(corner);
  await ann.nameFence("Panned");
  const { polygons } = await watch("Panned");
  await write("near", [-179, 40]);
  await write("far", [0, 40]);
  assert.deepEqual((await api("POST", "/query", { polygons })).features.map(({ id }) => id), ["near"]);
  await ann.sees("#events li", /enter\s*near\s*Panned/);
});

test("a wide polygon is drawn as the bridge reads it, and one with the shortest edges across 180", async () => {
  const polygons = { type: "Polygon", coordinates: [[[-130, 20], [60, 20], [60, 60], [-130, 60], [-130, 20]]] };
  await api("PUT", "/watches/Atlantic", { polygons, queue: `${TABLE}-events` });
  const watches = [await watch("Atlantic"), { ...await watch("Atlantic"), name: "Pacific", edges: "shortest" }];
  await ann.page.route(/\/watches$/, (route) => route.fulfill({ json: { watches, next: null } }));
  await ann.visit(LINK, [40, 55, 2]);
  for (const [name, middle] of [["Atlantic", -35], ["Pacific", 145]]) {
    const label = await ann.page.locator(".fence-label span", { hasText: name }).boundingBox();
    const [expected] = await ann.pixel([middle, 60]);
    assert(Math.abs(label.x + label.width / 2 - expected) < 5, `${name} has its middle at ${middle}`);
  }
  await ann.screenshot("wide");
  await ann.page.unroute(/\/watches$/);
});

test("a lost feed resynchronises, and a crowded view says so", async () => {
  let feed;
  let down = false;
  await bob.page.routeWebSocket(/feed$/, (socket) => (down ? socket.close() : (feed = socket).connectToServer()));
  await bob.visit(LINK, BAY);
  await bob.sees("#status", "Live");
  down = true;
  await feed.close({ code: 4008 });
  await bob.sees("#status", "Reconnecting");
  await write("bus-1", HOME, { kind: "bus" });
  down = false;
  await bob.shows(HOME, "clean");
  await bob.shows(AWAY, "nothing");
  feed.send(JSON.stringify({ type: "error", error: { code: "too_large", message: "", outcome_unknown: false } }));
  await bob.sees("#notice", "Too many features");
  await bob.page.click(".leaflet-control-zoom-in");
  await bob.sees("#status", "Live");
});

test("there were no console errors, CSP violations or requests to other hosts", () => {
  for (const window of [ann, bob]) assert.deepEqual([...window.problems, ...window.refusals], []);
});
