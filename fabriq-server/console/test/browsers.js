// Runs the same tests in the system's Chromium and Firefox.

import { execFileSync } from "node:child_process";
import { after, afterEach, before, describe } from "node:test";
import puppeteer from "puppeteer-core";
import { Cluster, DEADLINE_MS } from "./cluster.js";
import { Tab } from "./tab.js";

const onPath = (...names) =>
  execFileSync("sh", ["-c", names.map((name) => `command -v ${name}`).join(" || ")]).toString().trim();

const LAUNCHES = {
  chromium: () => ({
    executablePath: process.env.CHROMIUM || onPath("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--disable-component-update"]
      .concat(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
  }),
  firefox: () => ({ browser: "firefox", executablePath: process.env.FIREFOX || onPath("firefox-esr", "firefox") }),
};
/** The browsers run in a zone that is not UTC, and has no daylight time. */
const ENVIRONMENT = { ...process.env, TZ: "Asia/Kolkata" };
export const ZONE_OFFSET_MS = 5.5 * 3_600_000;
const CHOSEN = process.env.BROWSERS?.split(",") ?? Object.keys(LAUNCHES);

/**
 * Has `define` declare its tests once for each browser. The browsers run side by side, each with a cluster of its own.
 * `define` gets an object that will have the `cluster`, a `tab` that is signed in, and `openTab`.
 * `prepare` gets that object before the cluster starts, and may give variables for its nodes.
 */
export function inEachBrowser(title, nodes, define, prepare) {
  describe(title, { concurrency: true }, () => {
    for (const name of CHOSEN) {
      describe(name, { concurrency: false }, () => {
        let browser;
        const stage = { openTab: () => Tab.open(browser, name, stage.cluster.origin) };
        before(async () => {
          stage.cluster = await Cluster.start(nodes, await prepare?.(stage));
          browser = await puppeteer.launch({ ...LAUNCHES[name](), env: ENVIRONMENT, timeout: DEADLINE_MS });
          stage.tab = await stage.openTab();
          await stage.tab.signIn(stage.cluster.key);
        });
        afterEach(() => stage.tab.check());
        after(() => Promise.all([browser?.close(), stage.cluster?.remove()]));
        define(stage);
      });
    }
  });
}
