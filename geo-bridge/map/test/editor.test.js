import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, describe, test } from "node:test";
import { api, apiText, BRIDGE_KEY, linkWith, read, until, write } from "./bridge.js";
import { BROWSER, launch, screensFor, Window } from "./window.js";

const STREET = [37.8, -122.41, 18];

let browser;

before(async () => {
  browser = await launch();
  await api("PUT", "");
});

after(async () => {
  await browser?.close();
  await api("DELETE", "");
});

async function editElsewhere(id, change) {
  const feature = await read(id);
  await api("POST", `/features/${id}/edit?version=${feature.version}`, { ...feature, ...change });
}

const saveElsewhere = async (id) => api("POST", `/features/${id}/save?version=${(await read(id)).version}`);

const screens = screensFor({ chromium: "phone", firefox: "desktop" });

for (const [screen, viewport] of screens) describe(`at full zoom on a ${screen}`, () => {
  let ann, page, home, away, third;
  const hearsOf = async (id) => ann.sees("#feature-facts", new RegExp(`Version${(await read(id)).version}$`));
  const select = async () => {
    await ann.shows(home, "clean");
    await ann.click(home);
    await ann.sees("#feature-title", "van");
    await hearsOf("van");
  };
  const apply = async (properties) => {
    await page.fill("#properties", JSON.stringify(properties));
    await page.click("#apply");
    await page.locator("#save:enabled").waitFor();
  };

  before(async () => {
    ann = await Window.open(browser, viewport);
    page = ann.page;
    await ann.visit(linkWith(BRIDGE_KEY), STREET);
    await ann.sees("#status", "Live");
    [home, away, third] = [0, 60, -60].map((right) => ann.beside(right, -30));
  });

  beforeEach(() => write("van", home, { name: "Bread" }));

  afterEach(async () => {
    if (await page.isVisible("#editor")) await page.click("#close-editor");
    await api("DELETE", "/features/van");
    await ann.sees("#count", "0 in view");
    assert.deepEqual(ann.problems, []);
  });

  after(() => page.context().close());

  test("a drag yields to another person's saved move", async () => {
    await select();
    await ann.drag(home, away, async () => {
      await editElsewhere("van", { geometry: { type: "Point", coordinates: third } });
      await saveElsewhere("van");
      await hearsOf("van");
    });
    await ann.sees("#editor-error", "Someone else changed");
    await ann.shows(third, "clean");
    const [error, actions] = await Promise.all(["#editor-error", "#editor .actions"].map((part) =>
      page.locator(part).boundingBox()));
    assert(error.y + error.height <= Math.min(actions.y, viewport.height), "the message shows without scrolling");
  });

  test("a drag overrides a position report", async () => {
    await select();
    await ann.drag(home, away, () => write("van", third).then(() => hearsOf("van")));
    await ann.shows(away, "dirty");
  });

  test("a drag and an edit leave other numbers as they were written", async () => {
    const numbers = '"a":1.0,"b":[2.50,-0.0],"c":0.12345678901234567890123,"d":9007199254740993,"e":1e+400,"f":"1.0"';
    const geometry = JSON.stringify({ type: "Point", coordinates: home });
    await apiText("PUT", "/features/van", `{"type":"Feature","geometry":${geometry},"properties":{${numbers}}}`);
    await select();
    await ann.drag(home, away);
    await page.locator("#save:enabled").waitFor();
    await page.fill("#properties", (await page.inputValue("#properties")).replace(/}$/, ',"g":3.10}'));
    await page.click("#apply");
    await page.locator("#save:enabled").waitFor();
    const stored = await apiText("GET", "/features/van");
    assert(stored.includes(`{${numbers},"g":3.10}`), stored);
  });

  test("a change counts as replaced when a later write alters it, and only then", async () => {
    await select();
    await apply({ name: "Cakes" });
    await editElsewhere("van", { properties: { name: "Cakes", load: 3 } });
    await saveElsewhere("van");
    await hearsOf("van");
    assert.equal(await page.textContent("#editor-error"), "");
    await editElsewhere("van", { properties: { name: "Pies", load: 3 } });
    await ann.sees("#editor-error", "replaced your change");
  });

  test("a double click on Apply or Save runs no other button", async (t) => {
    if (BROWSER === "firefox") return t.skip("its driver cannot give a click's count");
    await select();
    await page.fill("#properties", '{"name": "Cakes"}');
    for (const [button, next, state] of [["#apply", "#save", "dirty"], ["#save", "#delete", "clean"]]) {
      await page.click(button);
      // The second click comes once the next button is there, and lands on it.
      await page.locator(`${next}:enabled`).hover();
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
      assert(await page.isVisible(`${next}:enabled`));
      assert.equal((await read("van")).state, state);
    }
  });

  test("typed text is not dropped unasked", async () => {
    await select();
    await page.fill("#properties", '{"name": "Typed"}');
    await ann.answer(false, () => page.keyboard.press("Escape"));
    await ann.answer(false, () => ann.click(away));
    await ann.answer(false, () => page.click("[data-tool=box]"));
    await api("DELETE", "/features/van");
    await ann.sees("#feature-title", "New point");
    assert.deepEqual(await ann.properties(), { name: "Typed" });
    await ann.answer(true, () => page.keyboard.press("Escape"));
    await page.locator("#editor").waitFor({ state: "hidden" });

    await page.click("[data-tool=circle]");
    await ann.drag(home, away);
    await page.fill("#fence-name", "Typed");
    await ann.answer(false, () => page.keyboard.press("Escape"));
    await page.click("#fence-cancel");
  });

  test("each of the features at one spot can be chosen", async () => {
    const name = "<b>Twin</b>";
    await write("twin", home, { name });
    await ann.sees("#count", "2 in view");
    await ann.click(home);
    await ann.sees("#spot-count", "2 features here");
    for (const [id, label] of [["van", "Bread · van"], ["twin", `${name} · twin`]]) {
      await page.selectOption("#spot", { label });
      await ann.sees("#feature-title", id);
    }
    await ann.screenshot(`spot-${screen}`);
    await page.click("#delete");
    await page.locator("#editor").waitFor({ state: "hidden" });
  });

  test("a feature out of view is found by its id", async () => {
    await write("far/away", [2.35, 48.85]);
    await page.fill("#find-id", "<i>nobody</i>");
    await page.keyboard.press("Enter");
    await ann.sees("#toast", "No feature has the id “<i>nobody</i>”");
    await page.fill("#find-id", "far/away");
    await page.keyboard.press("Enter");
    await ann.sees("#feature-title", "far/away");
    await page.click(".pin");
    await until("the map to go there", () => /view=48\.8\d+,2\.3/.test(page.url()));
    await page.click("#delete");
    await page.locator("#editor").waitFor({ state: "hidden" });
  });
});
