import assert from "node:assert/strict";
import { after, afterEach, before, describe, test } from "node:test";
import { api, apiText, BRIDGE_KEY, linkWith, TABLE, until, write } from "./bridge.js";
import { launch, screensFor, Window } from "./window.js";

const STREET = [-16.8, 179.9999, 18];
const queue = `${TABLE}-events`;

let browser;
const watches = async () => (await api("GET", "/watches")).watches;
const put = (name, members) => api("PUT", `/watches/${name}?replace=true`, { queue, ...members });

before(async () => {
  browser = await launch();
  await api("PUT", "");
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
});

for (const [screen, viewport] of screensFor({ chromium: "desktop", firefox: "phone" })) {
  describe(`fences across 180 degrees, at full zoom on a ${screen}`, () => {
    let ann, page;
    /** Like `beside`, but it goes on past 180. */
    const place = (right, down) => ann.beside(right, down).map((value, index) =>
      (index === 0 && value < 0 ? value + 360 : value));
    const isAt = async (actual, [x, y]) => {
      const [actualX, actualY] = await ann.pixel(actual);
      assert(Math.hypot(actualX - x, actualY - y) < 2, `${actual} is at ${[actualX, actualY]}, not at ${[x, y]}`);
    };
    /** Makes a watch, and opens it from the list. */
    const open = async (name, members) => {
      await put(name, members);
      await hurry();
      await page.locator("#fences .show", { hasText: name }).click();
      await ann.sees("#fence-title", name);
      ann.readView();
    };
    /** The page lists the watches every few seconds, with a pause after each time. */
    const hurry = async () => {
      for (const ms of [500, 4000]) await page.clock.fastForward(ms);
    };
    /** Drags the handle at a place by some pixels, and gives the pixel where it ends. */
    const pull = async (from, right, down) => {
      const [x, y] = await ann.pixel(from);
      await ann.dragPixels([x, y], [x + right, y + down]);
      return [x + right, y + down];
    };
    const save = async () => {
      await page.click("#reshape-save");
      await page.locator("#reshape").waitFor();
      return (await watches())[0];
    };

    before(async () => {
      ann = await Window.open(browser, viewport);
      page = ann.page;
      await page.clock.install();
      await ann.visit(linkWith(BRIDGE_KEY), STREET);
      await ann.sees("#status", "Live");
    });

    afterEach(async () => {
      if (await page.isVisible("#fence-sheet")) await page.click("#close-fence");
      for (const { name } of await watches()) await api("DELETE", `/watches/${name}`);
      assert.deepEqual([...ann.problems, ...ann.refusals], []);
    });

    after(() => page.context().close());

    test("a circle shows its members, and keeps them when its centre and radius are dragged", async () => {
      const circle = [...ann.beside(0, 0), 20];
      await open("Depot", { circle });
      const numbers = '"filter":{"id":9007199254740993},"properties":{"gate":1.0,"note":"<b>north</b>"}';
      const rules = { events: ["exit", "dwell", "silent"], margin: 5, dwell: 90, silence: 7200 };
      const members = JSON.stringify({ circle, queue, ...rules, expires_at: "2099-06-15T12:00:00Z" });
      await apiText("PUT", "/watches/Depot?replace=true", members.replace("{", `{${numbers},`));
      await hurry();
      await ann.sees("#fence-facts", /9007199254740993.*Dwell1 min 30 sSilence2 hExpires.*2099/);
      await ann.sees("#fence-properties", /"gate": 1\.0,\s+"note": "<b>north<\/b>"/);
      await ann.screenshot(`fence-${screen}`);
      const [old] = await watches();
      await page.click("#reshape");
      const centre = await pull(circle, 30, 10);
      const { x, y, width, height } = await page.locator(".handle.radius").boundingBox();
      await ann.dragPixels([x + width / 2, y + height / 2], [centre[0] + 70, centre[1]]);
      await ann.sees("#fence-facts", /^Radius(39|40|41) m$/);
      const saved = await save();
      await isAt(saved.circle, centre);
      assert(Math.abs(saved.circle[2] - 40) <= 1, `a radius of ${saved.circle[2]}`);
      assert.deepEqual({ ...saved, circle: old.circle }, old);
      assert.match(await apiText("GET", "/watches"), /9007199254740993.*"gate":1\.0|"gate":1\.0.*9007199254740993/);
    });

    test("a box's corner is dragged, and only the feature that this takes in is told", async () => {
      await write("stays", ann.beside(0, 0));
      await write("joins", ann.beside(55, 0));
      const bbox = [...ann.beside(-40, 30), ...ann.beside(40, -30)].map((value) => Number(value.toFixed(7)));
      await open("Yard", { bbox });
      await ann.sees("#events li", /enter\s*stays\s*Yard/);
      await page.click("#reshape");
      const corner = await pull(bbox.slice(2), 30, -10);
      const saved = await save();
      await isAt(saved.bbox.slice(2), corner);
      assert.deepEqual(saved.bbox.slice(0, 2), bbox.slice(0, 2));
      await ann.sees("#events li", /enter\s*joins\s*Yard · reshaped/);
      assert.equal(await page.locator("#events li", { hasText: /stays\s*Yard/ }).count(), 1);
      for (const id of ["stays", "joins"]) await api("DELETE", `/features/${id}`);
    });

    test("a polygon's draft is not dropped unasked, and overwrites nobody unasked", async () => {
      const ring = [[-60, 40], [60, 40], [0, -40], [-60, 40]].map((pixel) => place(...pixel));
      const polygon = (coordinates) => ({ polygons: { type: "Polygon", coordinates } });
      await open("Field", polygon([ring]));
      await page.click("#reshape");
      const corner = await pull(ring[0], -20, -30);
      await ann.screenshot(`reshape-${screen}`);
      await ann.answer(false, () => page.keyboard.press("Escape"));
      await put("Field", { ...polygon([ring.with(2, place(9, -50))]), margin: 7 });
      await page.click("#reshape-save");
      await ann.sees("#reshape-error", "Someone else has reshaped");
      const { polygons: { coordinates: [saved] }, margin } = await save();
      await isAt(saved[0], corner);
      assert.deepEqual([saved, margin], [[saved[0], ring[1], ring[2], saved[0]], 7]);
    });

    test("a corridor is drawn as wide as it is, opens by its label, and is reshaped by its line", async () => {
      const line = { type: "LineString", coordinates: [[-60, 0], [0, 0], [60, 0]].map((pixel) => place(...pixel)) };
      await open("Route", { corridor: { line, metres: 20 } });
      await page.click("#close-fence");
      // 20 m are 35 pixels.
      const [x, y] = await ann.pixel(line.coordinates[1]);
      const filled = (pixel) => ann.isPainted(".leaflet-overlay-pane canvas", pixel);
      await until("the band", () => filled([x, y + 32]));
      const pixels = [[x - 92, y], [x + 30, y - 32], [x, y + 38], [x - 90, y - 30]];
      assert.deepEqual(await Promise.all(pixels.map(filled)), [true, true, false, false]);
      const label = await page.locator(".fence-label span", { hasText: "Route" }).boundingBox();
      await page.mouse.click(label.x + label.width / 2, label.y + label.height / 2);
      await ann.sees("#fence-facts", "20 m to each side");
      await page.click("#reshape");
      const bend = await pull(line.coordinates[1], 0, -40);
      const { corridor } = await save();
      await isAt(corridor.line.coordinates[1], bend);
      assert.equal(corridor.metres, 20);
      await ann.screenshot(`corridor-${screen}`);
    });

    test("a near watch is listed, and its events name both features", async () => {
      await open("Meet", { near: { table: TABLE, metres: 30, pair_by: "order" } });
      await ann.sees("#fences li", `within 30 m of ${TABLE}`);
      await ann.sees("#fence-facts", "Paired byorder");
      assert(await page.isHidden("#reshape"));
      await write("courier", ann.beside(0, 0), { order: 1 });
      await write("customer", ann.beside(20, 0), { order: 1 });
      await ann.sees("#events li", /enter\s*(courier ↔ customer|customer ↔ courier)\s*Meet/);
      for (const id of ["courier", "customer"]) await api("DELETE", `/features/${id}`);
    });

    test("dwell, silence and the report after it are listed", async () => {
      const events = ["enter", "update", "exit", "dwell", "silent"];
      await put("Stop", { circle: [...ann.beside(0, 0), 50], events, dwell: 1, silence: 2 });
      await write("bus", ann.beside(0, 0));
      await ann.sees("#events li", /dwell\s*bus\s*Stop/);
      await ann.sees("#events li", /silent\s*bus\s*Stop/);
      await ann.shows(ann.beside(0, 0), "clean");
      await write("bus", ann.beside(10, 0));
      await ann.sees("#events li", /resumed\s*bus\s*Stop/);
      await ann.screenshot(`events-${screen}`);
      await api("DELETE", "/features/bus");
    });
  });
}
