// A tab of headless Chromium, with storage of its own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { chromium } from "playwright-core";
import { DEADLINE_MS, TARGET } from "./cluster.js";

export const WIDE = { width: 1280, height: 800 };
export const NARROW = { width: 380, height: 760 };

export const launch = () => chromium.launch({
  executablePath: process.env.CHROMIUM || execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
  args: ["--disable-gpu", "--disable-quic"],
});

export class Tab {
  /** Uncaught errors, breaches of the content security policy, missing files and requests to other origins. */
  problems = [];

  static async open(browser, origin) {
    const tab = Object.assign(new Tab(), { origin, page: await browser.newPage({ viewport: WIDE }) });
    const { page, problems } = tab;
    page.setDefaultTimeout(DEADLINE_MS);
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("request", (request) => request.url().startsWith(`${origin}/`) || problems.push(request.url()));
    page.on("console", (message) => {
      const line = `${message.text()} ${message.location().url}`;
      const isRefusal = /^Failed to load resource: (net::ERR_CONNECTION|.*\/v1\/)/.test(line);
      if (message.type() === "error" && !isRefusal) problems.push(line);
    });
    return tab;
  }

  go(fragment) {
    return this.page.goto(`${this.origin}/console/#${fragment}`);
  }

  async signIn(key) {
    await this.go(`key=${key}`);
    await this.shows("h1", "Queues");
  }

  find(selector, text) {
    return this.page.locator(selector, { hasText: text }).filter({ visible: true });
  }

  async shows(selector, text) {
    await this.find(selector, text).first().waitFor().catch(async (error) => {
      assert.fail(`${error.message}\nThe page says:\n${await this.page.innerText("body")}\n${this.problems}`);
    });
  }

  press(name) {
    return this.page.getByRole("button", { name, exact: true }).click();
  }

  /** Saves a screenshot, after checking that nothing has gone wrong or sticks out sideways. */
  async capture(name) {
    await this.page.screenshot({ path: path.join(TARGET, "screenshots", `console-${name}.png`) });
    assert.deepEqual(this.problems, []);
    assert(await this.page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
  }
}
