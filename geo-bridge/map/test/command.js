// Runs the geo-bridge program, for what cannot be set up over HTTP.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const { GEO_BRIDGE, FABRIQ_URL } = process.env;
assert(GEO_BRIDGE && FABRIQ_URL, "set GEO_BRIDGE to the program, and FABRIQ_URL to the running bridge's cluster");

export const command = (...words) => execFileSync(GEO_BRIDGE, words);

/** Starts another bridge on the same cluster, for as long as a test lasts. Gives its address. */
export async function serve(test, ...flags) {
  const stdio = ["ignore", "pipe", "inherit"];
  const bridge = spawn(GEO_BRIDGE, ["serve", "--listen", "127.0.0.1:0", ...flags], { stdio });
  const exit = once(bridge, "exit");
  test.after(() => bridge.kill() && exit);
  for await (const address of createInterface(bridge.stdout)) return address;
  assert.fail("the bridge did not start");
}
