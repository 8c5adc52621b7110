// A `fabriq dev` cluster of the test's own.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { setTimeout as pause } from "node:timers/promises";

export const TARGET = path.resolve(import.meta.dirname, "../../../target");
export const DEADLINE_MS = 60_000;
const FABRIQ = process.env.FABRIQ_BIN ?? path.join(TARGET, "debug/fabriq");

/** Repeats `attempt` until it gives something truthy, and returns that. */
export async function eventually(what, attempt) {
  for (const started = Date.now(); Date.now() - started < DEADLINE_MS; await pause(100)) {
    const outcome = await attempt();
    if (outcome) return outcome;
  }
  assert.fail(`gave up waiting for ${what}`);
}

export class Cluster {
  #process;
  #frozen = new Set();

  /** The nodes get `variables` on top of this process's environment. */
  static async start(nodes, variables = {}) {
    const directory = await mkdtemp(path.join(tmpdir(), "fabriq-"));
    const cluster = Object.assign(new Cluster(), { nodes, variables, directory });
    await eventually("free ports", () => {
      cluster.port = randomInt(10_000, 30_000);
      return cluster.run();
    });
    return cluster;
  }

  /** Starts or resumes it. Gives false if one of its ports is taken. */
  async run() {
    const flags = ["--nodes", this.nodes, "--port", this.port, "--data-dir", this.directory].map(String);
    const env = { ...process.env, ...this.variables };
    const child = spawn(FABRIQ, ["dev", ...flags], { env, stdio: ["ignore", "ignore", "pipe"] });
    await once(child, "spawn");
    this.#process = child;
    process.once("exit", () => child.kill());
    let [log, ended] = ["", false];
    child.stderr.on("data", (text) => (log += text));
    child.on("close", () => (ended = true));
    const link = () => /(http:\S+\/console\/#key=\S+)\s/.exec(log)?.[1];
    await eventually("the console's link", () => ended || link());
    if (ended && log.includes("cannot listen")) return false;
    assert(!ended, log);
    this.link = link();
    this.origin = new URL(this.link).origin;
    this.info = JSON.parse(await readFile(path.join(this.directory, "dev.json"), "utf8"));
    this.key = `${this.info.access_key}:${this.info.secret_key}`;
    return true;
  }

  /** A node is taken down with SIGSTOP, since `fabriq dev` would restart one that was killed. */
  freeze(node) {
    const { pid } = this.info.nodes[node];
    process.kill(pid, "SIGSTOP");
    this.#frozen.add(pid);
  }

  thaw() {
    for (const pid of this.#frozen) process.kill(pid, "SIGCONT");
    this.#frozen.clear();
  }

  async stop() {
    this.thaw();
    if (this.#process.kill()) await once(this.#process, "exit");
  }

  async remove() {
    await this.stop();
    await rm(this.directory, { recursive: true });
  }

  async request(method, route, { body, key = this.key, headers } = {}) {
    const response = await fetch(this.origin + route, {
      method,
      headers: { ...(key && { authorization: `Bearer ${key}` }), ...headers },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(DEADLINE_MS),
    });
    const [type, text] = [response.headers.get("content-type")?.split(";")[0], await response.text()];
    return { status: response.status, type, text, json: type === "application/json" ? JSON.parse(text) : undefined };
  }

  /** A call under /v1/ that must succeed. */
  async api(method, route, body) {
    const { status, text, json } = await this.request(method, `/v1/${route}`, { body });
    assert(status < 300, `${method} ${route}: ${status} ${text}`);
    return json;
  }

  async createKey(name, ...rights) {
    const { id, secret } = await this.api("POST", "keys", { name, rights });
    return `${id}:${secret}`;
  }

  /** Pushes a message, and fails it into the dead-letter queue of `queue`, which allows one attempt. */
  async fail(queue, message, error) {
    await this.api("POST", `queues/${queue}/messages`, message);
    const { messages: [{ receipt }] } = await this.api("POST", `queues/${queue}/pop`, { wait: "60s", lease: "10m" });
    await this.api("POST", `queues/${queue}/nack`, { receipts: [receipt], error });
  }

  /** Makes the queue `dead`, and `sources` that send a message there at its first failure. */
  async createDeadLetterQueue(dead, ...sources) {
    await this.api("PUT", `queues/${dead}`);
    for (const source of sources) await this.api("PUT", `queues/${source}`, { max_attempts: 1, dead_letter: dead });
  }

  queue(name) {
    return this.api("GET", `queues/${name}`);
  }

  holds(queue, ready) {
    return eventually(`${ready} in ${queue}`, async () => (await this.queue(queue)).ready === ready);
  }
}
