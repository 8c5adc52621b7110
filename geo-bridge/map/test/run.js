// Runs the tests in Chromium and Firefox, side by side.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";

const { BROWSERS = "chromium,firefox", EVERYTHING } = process.env;
/** Firefox is the slower, so unless `EVERYTHING` is set it leaves out these files. */
const CHROMIUM_ONLY = ["map.test.js", "view.test.js"];
const files = readdirSync(import.meta.dirname).filter((name) => name.endsWith(".test.js"));

await Promise.all(BROWSERS.split(",").map(async (browser) => {
  const chosen = files.filter((name) => EVERYTHING || browser === "chromium" || !CHROMIUM_ONLY.includes(name));
  const tests = spawn(process.execPath, ["--test", "--test-concurrency=1", ...chosen], {
    cwd: import.meta.dirname,
    env: { ...process.env, BROWSER_NAME: browser },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [output, [status]] = await Promise.all([tests.stdout.toArray(), once(tests, "exit")]);
  console.log(`# In ${browser}\n${Buffer.concat(output)}`);
  if (status !== 0) process.exitCode = 1;
}));
