import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import path from "node:path";
import { chromium, firefox } from "playwright-core";
import { BRIDGE_URL, until } from "./bridge.js";

export const SCREENS = { desktop: { width: 1360, height: 820 }, phone: { width: 360, height: 740 } };

export const BROWSER = process.env.BROWSER_NAME ?? "chromium";

/** The screens to test on, with their names: the one given for this browser, or all if `EVERYTHING` is set. */
export const screensFor = (choice) =>
  Object.entries(SCREENS).filter(([name]) => process.env.EVERYTHING || name === choice[BROWSER]);

function executable(variable, ...names) {
  const files = process.env.PATH.split(path.delimiter).flatMap((place) => names.map((name) => path.join(place, name)));
  const file = process.env[variable] || files.find((each) => existsSync(each));
  assert(file, `install ${names[0]}, or set ${variable} to its path`);
  return file;
}

export function launch() {
  if (BROWSER === "firefox") {
    // This channel is the system's own Firefox, driven over WebDriver BiDi.
    return firefox.launch({ channel: "moz-firefox", executablePath: executable("FIREFOX", "firefox-esr", "firefox") });
  }
  const args = ["--disable-gpu", "--disable-quic"];
  return chromium.launch({ executablePath: executable("CHROMIUM", "chromium"), args });
}

function mercator([lon, lat], zoom) {
  const world = 256 * 2 ** zoom;
  return [(lon / 360) * world, (-Math.asinh(Math.tan((lat * Math.PI) / 180)) / (2 * Math.PI)) * world];
}

/** A browser window with storage of its own, driven by mouse and keyboard. Places are [lon, lat]. */
export class Window {
  /** Console errors, uncaught errors, CSP violations and requests to other hosts. */
  problems = [];
  /** The statuses of the API's refusals. */
  refusals = [];
  origin = BRIDGE_URL;
  /** Those that the page may call besides its own. */
  otherHosts = [];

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
      const hosts = [new URL(this.origin).host, ...this.otherHosts];
      if (!/^(data|blob):/.test(url) && !hosts.includes(new URL(url).host)) problems.push(`request: ${url}`);
    };
    page.on("request", (request) => checkHost(request.url()));
    page.on("websocket", (socket) => checkHost(socket.url()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (message) => {
      // Chromium logs each refusal as well.
      if (message.type() !== "error" || /^Failed to load resource: .* status of/.test(message.text())) return;
      problems.push(`${message.text()} ${message.location().url}`);
    });
    page.on("response", (response) => {
      if (response.status() < 400) return;
      if (response.url().includes("/v1/")) refusals.push(response.status());
      else problems.push(`${response.status()}: ${response.url()}`);
    });
    await page.addInitScript(() => {
      document.addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`));
    });
  }

  async visit(fragment, view) {
    this.view = view;
    await this.page.goto("about:blank");
    await this.page.goto(new URL(`/#${fragment}${view ? `&view=${view.join(",")}` : ""}`, this.origin).href);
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

  /** Whether a canvas has anything at a pixel of the window. */
  isPainted(selector, pixel) {
    return this.page.locator(selector).evaluate((canvas, [x, y]) => {
      const box = canvas.getBoundingClientRect();
      return canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data[3] > 0;
    }, pixel);
  }

  /** Waits until the screen has a colour, as #rrggbb, within a few pixels of a place. */
  async hasColour(place, colour) {
    const [x, y] = await this.pixel(place);
    await until(`${colour} at ${place}`, async () => {
      const png = await this.page.screenshot({ clip: { x: x - 4, y: y - 4, width: 8, height: 8 } });
      const pixels = await this.page.evaluate(async (bytes) => {
        const pen = document.createElement("canvas").getContext("2d");
        pen.drawImage(await globalThis.createImageBitmap(new Blob([new Uint8Array(bytes)])), 0, 0);
        return [...pen.getImageData(0, 0, 8, 8).data];
      }, [...png]);
      return Buffer.from(pixels).includes(`${colour.slice(1)}ff`, 0, "hex");
    });
  }

  async click(place) {
    await this.page.mouse.click(...await this.pixel(place));
  }

  async drag(from, to, meanwhile) {
    await this.dragPixels(await this.pixel(from), await this.pixel(to), meanwhile);
  }

  /** `meanwhile` runs before the button is let go. */
  async dragPixels(from, to, meanwhile) {
    const { mouse } = this.page;
    await mouse.move(...from);
    await mouse.down();
    await mouse.move(...to, { steps: 3 });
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
    await this.page.screenshot({ path: path.join(process.env.SCREENSHOTS, `map-${BROWSER}-${name}.png`) });
  }
}
