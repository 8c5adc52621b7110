import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { api, BRIDGE_KEY, linkWith, TABLE, until } from "./bridge.js";
import { launch, SCREENS, Window } from "./window.js";

const VIEW = [48, 11, 14];
const SIZE = 6000;

let browser, ann, page;

/** Runs in the page. Keeps the texts of the features' last frame, each with its box on the screen. */
function recordTexts() {
  const { prototype } = globalThis.CanvasRenderingContext2D;
  const { clearRect, fillText } = prototype;
  prototype.clearRect = function (...box) {
    if (this.canvas.matches(".points")) globalThis.texts = [];
    clearRect.apply(this, box);
  };
  prototype.fillText = function (text, x, y) {
    const { actualBoundingBoxLeft: before, actualBoundingBoxRight: after } = this.measureText(text);
    const { left, top } = this.canvas.getBoundingClientRect();
    const box = { left: left + x - before, right: left + x + after, top: top + y - 6, bottom: top + y + 6 };
    globalThis.texts.push({ text, ...box });
    fillText.call(this, text, x, y);
  };
}

const texts = () => page.evaluate(() => globalThis.texts ?? []);
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const middleOf = ({ left, right, top, bottom }) => [(left + right) / 2, (top + bottom) / 2];

const writeAll = (placeOf) => api("POST", "/features", {
  type: "FeatureCollection",
  features: Array.from({ length: SIZE }, (_, index) =>
    ({ type: "Feature", id: `f${index}`, geometry: { type: "Point", coordinates: placeOf(index) }, properties: {} })),
});

before(async () => {
  browser = await launch();
  await api("PUT", "");
  ann = await Window.open(browser, SCREENS.phone);
  page = ann.page;
  await page.addInitScript(recordTexts);
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
  assert.deepEqual(ann.problems, []);
});

test("a crowd is drawn as clusters whose counts add up, and no text hides another", async () => {
  ann.view = VIEW;
  // 75 by 80, at 4 pixels from each other, so that a cluster has under 1,000 and its count is not rounded.
  await writeAll((index) => ann.beside(4 * (index % 75) - 148, 4 * Math.floor(index / 75) - 158));
  for (const [name, down] of [["North", -70], ["Middle", 5], ["South", 110]]) {
    await api("PUT", `/watches/${name}`, { circle: [...ann.beside(0, down), 150], queue: `${TABLE}-events` });
  }
  await ann.visit(linkWith(BRIDGE_KEY), VIEW);
  await ann.sees("#count", "6,000 in view");
  await until("three labels", async () => await page.locator(".fence-label span").count() === 3);
  const labels = await page.locator(".fence-label span")
    .evaluateAll((elements) => elements.map((element) => element.getBoundingClientRect().toJSON()));
  await until("counts that add up and keep apart", async () => {
    const counts = await texts();
    const all = [...counts, ...labels];
    const isApart = all.every((one) => all.every((other) => one === other || !overlap(one, other)));
    return isApart && counts.reduce((sum, { text }) => sum + Number(text), 0) === SIZE;
  });
  await ann.screenshot("clusters");
});

test("clusters follow changes, a click zooms in on one, and at full zoom it lists its features", async () => {
  const depot = ann.beside(60, -120);
  await writeAll(() => depot);
  for (const zoom of [14, 16, 18]) {
    await until(`zoom ${zoom}`, () => page.url().endsWith(`,${zoom}`));
    ann.readView();
    const [x, y] = await ann.pixel(depot);
    const cluster = await until("one cluster", async () => (await texts()).find((each) =>
      each.text === "6K" && Math.hypot(middleOf(each)[0] - x, middleOf(each)[1] - y) < 30));
    await page.mouse.click(...middleOf(cluster));
  }
  await ann.sees("#spot-count", "First 500 of 6000");
});
