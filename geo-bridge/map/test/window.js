import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import path from "node:path";
import { chromium } from "playwright-core";
import { BRIDGE_URL, until } from "./bridge.js";

export const SCREENS = { desktop: { width: 1360, height: 820 }, phone: { width: 360, height: 740 } };

export function launch() {
  const onPath = process.env.PATH.split(path.delimiter).map((directory) => path.join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM || onPath.find((file) => existsSync(file));
  assert(executablePath, "install chromium, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

function mercator([lon, lat], zoom) {
  const world = 256 * 2 ** zoom;
  return [(lon / 360) * world, (-Math.asinh(Math.tan((lat * Math.PI) / 180)) / (2 * Math.PI)) * world];
}

/** A browser window with storage of its own, driven by mouse and keyboard. Places are [lon, lat]. */
export class Window {
  /** Console errors, uncaught errors, CSP violations and requests to other hosts. */
  problems = [];
  /** The statuses of refused requests, which Chromium logs as console errors too. */
  refusals = [];

  static async open(browser, viewport = SCREENS.desktop) {
    const window = new Window();
    const context = await browser.newContext({ viewport });
    context.setDefaultTimeout(15_000);
    window.page = await context.newPage();
    await window.#watch();
    return window;
  }

  async #watch() {
    const { page, problems, refusals } = this;
    const checkHost = (url) => {
      if (!url.startsWith("data:") && new URL(url).host !== new URL(BRIDGE_URL).host) problems.push(`request: ${url}`);
    };
    page.on("request", (request) => checkHost(request.url()));
    page.on("websocket", (socket) => checkHost(socket.url()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (message) => {
      if (message.type() !== "error") return;
      const status = /^Failed to load resource: .* status of (\d+)/.exec(message.text())?.[1];
      if (status && message.location().url.includes("/v1/")) refusals.push(Number(status));
      else problems.push(`${message.text()} ${message.location().url}`);
    });
    await page.addInitScript(() => {
      document.addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`));
    });
  }

  async visit(fragment, view) {
    this.view = view;
    await this.page.goto("about:blank");
    await this.page.goto(new URL(`/#${fragment}${view ? `&view=${view.join(",")}` : ""}`, BRIDGE_URL).href);
  }

  sees(selector, text) {
    return this.page.locator(selector).filter({ hasText: text }).first().waitFor();
  }

  loses(selector, text) {
    return this.page.locator(selector).filter({ hasText: text }).first().waitFor({ state: "hidden" });
  }

  async pixel([lon, lat]) {
    const box = await this.page.locator("#map").boundingBox();
    const [middleLat, middleLon, zoom] = this.view;
    const [x, y] = mercator([lon - 360 * Math.round((lon - middleLon) / 360), lat], zoom);
    const [middleX, middleY] = mercator([middleLon, middleLat], zoom);
    return [box.x + box.width / 2 + x - middleX, box.y + box.height / 2 + y - middleY];
  }

  /** The place some pixels to the right of the view's middle, and below it. */
  beside(right, down) {
    const [lat, lon, zoom] = this.view;
    const degrees = 360 / 256 / 2 ** zoom;
    const east = lon + right * degrees;
    return [east - 360 * Math.round(east / 360), lat - down * degrees * Math.cos((lat * Math.PI) / 180)];
  }

  /** Does something that must make the page ask a question, and answers it. */
  async answer(yes, action) {
    const asked = this.page.waitForEvent("dialog").then((dialog) => (yes ? dialog.accept() : dialog.dismiss()));
    await Promise.all([asked, action()]);
  }

  /** Waits until the canvas shows "clean", "dirty" (an amber ring) or "nothing" at a place. */
  async shows(place, expected) {
    const pixel = await this.pixel(place);
    await until(`${expected} at ${place}`, async () => expected === await this.page.evaluate(([x, y]) => {
      const canvas = document.querySelector("canvas.points");
      const box = canvas.getBoundingClientRect();
      const pen = canvas.getContext("2d");
      if (pen.getImageData(x - box.x, y - box.y, 1, 1).data[3] < 255) return "nothing";
      const { data } = pen.getImageData(x - box.x + 6, y - box.y, 7, 1);
      const amber = (_, i) => i % 4 === 0 && data[i] > 240 && Math.abs(data[i + 1] - 185) < 15 && data[i + 3] > 150;
      return data.some(amber) ? "dirty" : "clean";
    }, pixel));
  }

  async click(place) {
    await this.page.mouse.click(...await this.pixel(place));
  }

  /** `meanwhile` runs before the button is let go. */
  async drag(from, to, meanwhile) {
    const { mouse } = this.page;
    await mouse.move(...await this.pixel(from));
    await mouse.down();
    await mouse.move(...await this.pixel(to), { steps: 5 });
    await meanwhile?.();
    await mouse.up();
  }

  /** Drags a place to the middle of the window, and takes the new view from the address bar. */
  async panTo(place) {
    const [{ page }, [lat, lon]] = [this, this.view];
    const before = page.url();
    await page.mouse.move(...await this.pixel(place));
    await page.mouse.down();
    await page.mouse.move(...await this.pixel([lon, lat]), { steps: 5 });
    await page.waitForTimeout(200); // A pointer that rests before it lets go leaves the map no momentum.
    await page.mouse.up();
    await until("the pan to end", () => page.url() !== before);
    this.readView();
  }

  readView() {
    const { page } = this;
    this.view = new URLSearchParams(new URL(page.url()).hash.slice(1)).get("view").split(",").map(Number);
  }

  properties() {
    return this.page.inputValue("#properties").then(JSON.parse);
  }

  async nameFence(name) {
    await this.page.fill("#fence-name", name);
    await this.page.click("#fence-create");
    await this.sees("#fences li", name);
  }

  async screenshot(name) {
    if (!process.env.SCREENSHOTS) return;
    await until("the basemap", () => this.page.evaluate(() => [...document.querySelectorAll(".leaflet-tile")]
      .every((tile) => tile.classList.contains("leaflet-tile-loaded") && tile.style.opacity === "1")));
    await mkdir(process.env.SCREENSHOTS, { recursive: true });
    await this.page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}.png`) });
  }
}
