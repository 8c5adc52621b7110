// A node of the test's own, and what the tests share.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import net from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { connect } from "../dist/index.js";

const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
const FABRIQ = process.env.FABRIQ_BIN ?? path.join(PACKAGE, "../../target/debug/fabriq");
const DEADLINE_MS = 30_000;

/** Repeats `attempt` until it gives something truthy. */
export async function eventually(what, attempt) {
  for (const started = Date.now(); Date.now() - started < DEADLINE_MS; await pause(20)) {
    if (await attempt()) return;
  }
  assert.fail(`gave up waiting for ${what}`);
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** Starts `fabriq dev` for the rest of the file. `home` serves as XDG_DATA_HOME. */
export async function startNode(...moreFlags) {
  const home = await mkdtemp(path.join(tmpdir(), "fabriq-"));
  const directory = path.join(home, "fabriq", "dev");
  for (let tries = 0; tries < 5; tries++) {
    const port = randomInt(10_000, 30_000);
    const flags = ["--nodes", "1", "--port", `${port}`, "--data-dir", directory, ...moreFlags];
    const child = spawn(FABRIQ, ["dev", ...flags], { stdio: ["ignore", "pipe", "ignore"] });
    const ended = once(child, "close");
    process.once("exit", () => child.kill());
    await Promise.race([once(createInterface(child.stdout), "line"), ended]);
    if (child.exitCode !== null) continue;
    const { url } = JSON.parse(await readFile(path.join(directory, "dev.json"), "utf8"));
    const node = new Node(url, port, home);
    after(async () => {
      await node.client?.close();
      child.kill();
      await ended;
      await rm(home, { recursive: true });
    });
    node.client = await connect(url);
    return node;
  }
  assert.fail("fabriq dev did not start");
}

class Node {
  #queues = 0;

  constructor(url, port, home) {
    Object.assign(this, { url, port, home });
  }

  /** Makes a queue with these bodies in it. */
  async queue(bodies = [], settings = {}) {
    const name = `queue-${this.#queues++}`;
    await this.client.createQueue(name, settings);
    await Promise.all(bodies.map((body) => this.client.push(name, body)));
    return name;
  }

  /** Runs a program to its end, and gives what it printed. It can find no cluster but this one. */
  async run(source, variables = {}) {
    const options = { cwd: PACKAGE, env: { XDG_DATA_HOME: this.home, ...variables }, timeout: DEADLINE_MS };
    const flags = ["--expose-gc", "--input-type=module", "--eval", source];
    return (await promisify(execFile)(process.execPath, flags, options)).stdout.trim();
  }

  /** The same, for a program that starts with a `client`. */
  runConnected(source, variables) {
    return this.run(`const client = await (await import("fabriq")).connect();\n${source}`, variables);
  }

  /** The URL, with these ports in place of the node's. */
  urlAt(...ports) {
    return this.url.replace(`127.0.0.1:${this.port}`, ports.map((port) => `127.0.0.1:${port}`).join(","));
  }

  /** A way to the node that can lose what the node sends. */
  async relay(context) {
    const relay = { losesReplies: false };
    const sockets = new Set();
    const server = net.createServer((client) => {
      const node = net.connect(this.port, "127.0.0.1");
      for (const [socket, other] of [[client, node], [node, client]]) {
        sockets.add(socket.on("error", () => {}).on("close", () => other.destroy()));
      }
      client.pipe(node);
      node.on("data", (bytes) => (relay.losesReplies ? node.destroy() : client.write(bytes)));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    context.after(() => {
      server.close();
      sockets.forEach((socket) => socket.destroy());
    });
    return Object.assign(relay, { port: server.address().port });
  }
}
