// A browser's tab with storage of its own, driven as a user would.

import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import path from "node:path";
import { DEADLINE_MS, eventually, TARGET } from "./cluster.js";

export const WIDE = { width: 1280, height: 800 };
export const NARROW = { width: 380, height: 760 };
const SCREENSHOTS = path.join(TARGET, "screenshots");

/** Runs in the page. A breach of the content security policy becomes an uncaught error. */
function reportBreaches() {
  addEventListener("securitypolicyviolation", ({ violatedDirective, blockedURI }) => {
    if (location.pathname === "/console/") throw new Error(`${violatedDirective}: ${blockedURI}`);
  });
}

/**
 * Runs in the page, and gives the middle of an element. The page may move before the click comes, so a click that
 * misses is swallowed, and `endAim` tells whether one hit.
 */
function aim(selector, start) {
  const element = [...(document.querySelector("dialog[open]") ?? document).querySelectorAll(selector)]
    .find((each) => each.textContent.startsWith(start) && !each.matches(":disabled"));
  if (!element) return undefined;
  let hasHit = false;
  function check(event) {
    hasHit ||= event.detail === 1 && element.contains(event.target);
    if (hasHit) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", check, true);
  window.endAim = () => {
    removeEventListener("click", check, true);
    return hasHit;
  };
  element.scrollIntoView({ block: "center" });
  const box = element.getBoundingClientRect();
  return [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
}

export class Tab {
  /** Uncaught errors, and breaches of the policy, which include requests to other origins. */
  #problems = [];

  static async open(browser, browserName, origin) {
    const page = await (await browser.createBrowserContext()).newPage();
    const tab = Object.assign(new Tab(), { browserName, origin, page });
    page.setDefaultTimeout(DEADLINE_MS);
    page.on("pageerror", (error) => tab.#problems.push(`${error.message}\n${error.stack}`));
    await page.evaluateOnNewDocument(reportBreaches);
    await page.setViewport(WIDE);
    // Firefox stays light, so the screenshots have both looks.
    if (browserName === "chromium") await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
    await page.goto(`${origin}/console/`);
    return tab;
  }

  /** Returns once the page has followed the address. */
  go(fragment) {
    return this.page.evaluate((hash) => location.hash === hash || new Promise((resolve) => {
      addEventListener("hashchange", () => setTimeout(resolve), { once: true });
      location.hash = hash;
    }), `#${fragment}`);
  }

  async signIn(key) {
    await this.go(`key=${key}`);
    await this.shows("h1", "Queues");
  }

  /** The text of each visible element that matches. */
  texts(selector) {
    return this.page.evaluate((wanted) => [...document.querySelectorAll(wanted)]
      .filter((element) => element.checkVisibility()).map((element) => element.textContent), selector);
  }

  async #until(what, attempt) {
    return eventually(what, attempt).catch(async (error) => {
      const text = await this.page.evaluate(() => document.body.innerText.slice(0, 3000));
      assert.fail(`${error.message}\nThe page says:\n${text}\n${this.#problems}`);
    });
  }

  shows(selector, text = "") {
    const matches = (each) => (text instanceof RegExp ? text.test(each) : each.includes(text));
    return this.#until(`${text} in ${selector}`, async () => (await this.texts(selector)).some(matches));
  }

  counts(selector, count) {
    return this.#until(`${count} of ${selector}`, async () => (await this.texts(selector)).length === count);
  }

  /** Clicks, `count` times in a row, the first element whose text starts so. */
  click(selector, text = "", count = 1) {
    return this.#until(`a click on ${selector} “${text}”`, async () => {
      const point = await this.page.evaluate(aim, selector, text);
      if (!point) return false;
      // Firefox counts clicks in one place as one series, unless the pointer has been elsewhere.
      await this.page.mouse.move(0, 0);
      await this.page.mouse.click(...point, { count });
      return this.page.evaluate(() => window.endAim());
    });
  }

  press(label) {
    return this.click("button", label);
  }

  /** Replaces the text of the last field that matches. */
  async type(selector, text) {
    await this.shows(selector);
    await this.page.$$eval(selector, (fields) => {
      fields.at(-1).focus();
      fields.at(-1).select();
    });
    await (text ? this.page.keyboard.type(text) : this.page.keyboard.press("Backspace"));
  }

  /** Types into the dialog's fields, by their names. */
  async fill(fields) {
    for (const [name, text] of Object.entries(fields)) await this.type(`dialog [name=${name}]`, text);
  }

  /** Opens an action's dialog, fills it in, and goes ahead. */
  async act(label, fields = {}) {
    await this.press(`${label}…`);
    await this.fill(fields);
    await this.confirm();
  }

  async confirm() {
    await this.shows("dialog");
    await this.click("button:is(.primary, .danger)");
  }

  /** Waits for the count of the dialog's dry run, and goes ahead. */
  async confirmCount(text) {
    await this.shows("dialog .preview", text);
    await this.confirm();
  }

  /** Waits for the dialog's report in that tone, and closes it. */
  async reports(tone, text) {
    await this.shows(`dialog .report .${tone}`, text);
    await this.press("Close");
    await this.counts("dialog", 0);
  }

  succeeds(text) {
    return this.shows("#success", text);
  }

  check() {
    assert.deepEqual(this.#problems.splice(0), []);
  }

  /** Saves a screenshot, and checks that nothing sticks out sideways. */
  async capture(name) {
    await mkdir(SCREENSHOTS, { recursive: true });
    await this.page.screenshot({ path: path.join(SCREENSHOTS, `console-${this.browserName}-${name}.png`) });
    const fits = () => [document.documentElement, ...document.querySelectorAll("dialog")]
      .every((element) => element.scrollWidth <= element.clientWidth);
    assert(await this.page.evaluate(fits), `${name} is too wide`);
  }
}
