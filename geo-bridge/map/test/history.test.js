import assert from "node:assert/strict";
import { after, afterEach, before, describe, test } from "node:test";
import { api, BRIDGE_KEY, linkWith, TABLE, until, write } from "./bridge.js";
import { command } from "./command.js";
import { launch, screensFor, Window } from "./window.js";

const STREET = [-16.8, 179.9999, 18];

let browser;

before(async () => {
  browser = await launch();
  await api("PUT", "");
  command("table", "set", TABLE, "--history", "1d");
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
});

for (const [screen, viewport] of screensFor({ chromium: "desktop", firefox: "phone" })) {
  describe(`a track across 180 degrees, at full zoom on a ${screen}`, () => {
    const id = `van/${screen}`;
    let ann, page, stops;
    const report = (stop) => write(id, stops[stop], { stop, note: "<b>late</b>" });
    const isOnTrack = async (right, down) =>
      ann.isPainted(".leaflet-overlay-pane canvas", await ann.pixel(ann.beside(right, down)));
    const isAtStop = async (stop) => {
      await ann.sees("#history-properties", `"stop": ${stop}`);
      await ann.sees("#history-facts", stops[stop].toReversed().map((degrees) => degrees.toFixed(5)).join(", "));
      ann.readView();
      const { x, y, width, height } = await page.locator(".step").boundingBox();
      const pixel = await ann.pixel(stops[stop]);
      assert(Math.hypot(x + width / 2 - pixel[0], y + height / 2 - pixel[1]) < 3, `the marker is at stop ${stop}`);
    };

    before(async () => {
      ann = await Window.open(browser, viewport);
      page = ann.page;
      ann.view = STREET;
      stops = [[-80, -20], [-30, -20], [40, -20], [40, 20], [90, 20]].map((pixel) => ann.beside(...pixel));
      for (const stop of [0, 1, 2]) await report(stop);
      await api("DELETE", `/features/${encodeURIComponent(id)}`);
      await report(3);
      await ann.visit(linkWith(BRIDGE_KEY), STREET);
      await ann.sees("#status", "Live");
      await ann.shows(stops[3], "clean");
      await ann.click(stops[3]);
    });

    afterEach(() => assert.deepEqual([...ann.problems, ...ann.refusals], []));

    after(async () => {
      await page.context().close();
      await api("DELETE", `/features/${encodeURIComponent(id)}`);
    });

    test("it is drawn, with a break where the feature was deleted", async () => {
      await ann.sees("#history-count", "5 of 5");
      await until("the track", () => isOnTrack(25, -20));
      assert(!await isOnTrack(40, 0));
      await ann.sees("#history-properties", "<b>late</b>");
    });

    test("the buttons and the slider step through it", async () => {
      await page.click("#history-back");
      await ann.sees("#history-facts", "Deleted");
      assert.equal(await page.locator(".step").count(), 0);
      await page.dblclick("#history-back");
      await isAtStop(1);
      await page.fill("#history-step", "0");
      await isAtStop(0);
      assert(await page.isDisabled("#history-back"));
      await page.click("#history-forward");
      await isAtStop(1);
      await ann.screenshot(`history-${screen}`);
    });

    test("a new report extends it, and leaves the chosen step", async () => {
      await report(4);
      await ann.sees("#history-count", "2 of 6");
    });

    test("another time can be chosen, and it goes with the editor", async () => {
      await page.fill("#history-until", "2020-01-01T12:00");
      await ann.sees("#history-note", "Nothing was written");
      await page.fill("#history-until", "");
      await ann.sees("#history-count", "6 of 6");
      await page.click("#close-editor");
      await page.locator(".step").waitFor({ state: "detached" });
    });
  });
}
