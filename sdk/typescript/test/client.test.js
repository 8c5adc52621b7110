import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { after, test } from "node:test";
import { inspect } from "node:util";

import { connect } from "../dist/index.js";
import { collect, eventually, startNode } from "./support.js";

const receiver = http.createServer((_, response) => response.setHeader("connection", "close").end());
await once(receiver.listen(0, "127.0.0.1"), "listening");
after(() => receiver.close());
const receiverHost = `127.0.0.1:${receiver.address().port}`;

const node = await startNode("--webhook-to", receiverHost);
const { client } = node;

test("a node with another key is sent no request", async (context) => {
  // It shows a real node's certificate, since it passes the bytes on, and counts the client's TLS records.
  const sent = [];
  let closed;
  const server = net.createServer((socket) => {
    const upstream = net.connect(node.port, "127.0.0.1").on("error", () => {});
    closed = new Promise((resolve) => socket.on("close", resolve)).then(() => upstream.destroy());
    socket.on("error", () => {}).on("data", (bytes) => sent.push(bytes)).pipe(upstream).pipe(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close());
  const url = node.urlAt(server.address().port).replace(/(?<=ca=.{63})./, (digit) => (digit === "0" ? "1" : "0"));
  await assert.rejects(connect(url, { name: "n".repeat(4000) }), { kind: "denied", message: /another cluster/ });
  await closed;
  assert(Buffer.concat(sent).length < 4000);
});

test("a wrong ca or secret is denied, and no secret is shown", async () => {
  const secret = /:([^:@]+)@/.exec(node.url)[1];
  await assert.rejects(connect(node.url.replace(/ca=.*/, `ca=${"0".repeat(64)}`)), { kind: "denied" });
  const error = await connect(node.url.replace(secret, `${secret}x`)).catch((error) => error);
  assert.equal(error.kind, "denied");
  assert(!inspect([error, client], { showHidden: true, depth: null }).includes(secret));
});

test("the URL may be in a file", async () => {
  const file = path.join(node.home, "url");
  await writeFile(file, `${node.url}\n`);
  const variables = { FABRIQ_URL_FILE: file, XDG_DATA_HOME: path.join(node.home, "none") };
  assert.equal(await node.runConnected(`console.log("connected")`, variables), "connected");
});

test("a lost reply is retried at a member that the URL does not name", async (context) => {
  const queue = await node.queue();
  const relay = await node.relay(context);
  const relayed = await connect(node.urlAt(relay.port));
  relay.losesReplies = true;
  await relayed.push(queue, "once");
  await relayed.close();
  assert.equal((await client.getQueue(queue)).pushed, 1);
});

test("a POST of the caller's own is not repeated after a lost reply", async (context) => {
  const queue = await node.queue();
  const relay = await node.relay(context);
  const relayed = await connect(node.urlAt(relay.port));
  relay.losesReplies = true;
  const pushed = relayed.request("POST", `queues/${queue}/messages`, { body: "once" });
  await assert.rejects(pushed, { kind: "unavailable", outcomeUnknown: true, message: /^outcome unknown: / });
  await relayed.close();
  assert.equal((await client.getQueue(queue)).pushed, 1);
});

test("bytes and attributes come back as they went in", async () => {
  const queue = await node.queue();
  const body = Buffer.from([0, 255, 10, 128]);
  const headers = { text: "é\u0000", bytes: body, twice: [body, Buffer.from("b")], ["__proto__"]: "plain" };
  const id = await client.push(queue, new Uint8Array(body), { key: "ключ", priority: 9, tenant: "acme", headers });
  const delivery = await client.pop(queue);
  assert.deepEqual([delivery.body, delivery.headers], [body, headers]);
  assert.deepEqual([delivery.id, delivery.key, delivery.priority, delivery.tenant], [id, "ключ", 9, "acme"]);
  assert(Math.abs(Date.now() - delivery.storedAt) < 60_000);
  await delivery.ack();
  await assert.rejects(delivery.release(), { message: "failed: the message is already settled" });
});

test("one caller's bad message fails no other's", async () => {
  const queue = await node.queue();
  const manyHeaders = Object.fromEntries(Array.from({ length: 65 }, (_, index) => [`h${index}`, ""]));
  const pushes = [
    ["too_large", Buffer.alloc((1 << 20) + 1)],
    ["too_large", "", { key: "é".repeat(257) }],
    ["too_large", "", { headers: manyHeaders }],
    ["invalid", { not: "bytes" }],
    ["invalid", "", { key: "" }],
    ["invalid", "", { key: "\ud800" }],
    ["invalid", "", { priority: 256 }],
    ["invalid", "", { delay: NaN }],
    ["invalid", "", { at: new Date(NaN) }],
    ["stored", "\ud800"],
    ["stored", "\u0001".repeat(1 << 20)],
    ["stored", "", { at: new Date(0) }],
  ];
  const push = ([, body, options]) => client.push(queue, body, options).then(() => "stored", (error) => error.kind);
  assert.deepEqual(await Promise.all(pushes.map(push)), pushes.map(([expected]) => expected));
});

test("a name cannot reach another route", async () => {
  for (const name of ["..", "a/b", "a?b", ""]) {
    await assert.rejects(client.deleteQueue(name), { kind: "invalid", message: /not a valid name/ });
    await assert.rejects(client.push(name, ""), { kind: "invalid", message: /not a valid name/ });
  }
  await assert.rejects(client.push("missing", ""), { kind: "not_found", message: /^failed: (?!failed)/ });
});

test("queues are made, changed, redriven, purged and deleted", async () => {
  await client.createQueue("admin-dead");
  await client.createQueue("admin-live", { lease: 60 });
  await client.setQueue("admin-live", { maxAttempts: 1, deadLetter: "admin-dead" });
  await client.push("admin-live", "job");
  await (await client.pop("admin-live")).nack(new Error("no stock"));
  const letter = await client.pop("admin-dead", { wait: 10 });
  assert.deepEqual(letter.origin, { queue: "admin-live", attempts: 1, error: "no stock" });
  await letter.release();
  assert.deepEqual(await client.redrive("admin-dead", { error: "stock" }), { moved: 1, skipped: 0 });
  const { deadLettered, settings } = await client.getQueue("admin-live");
  assert.deepEqual([deadLettered, settings.maxAttempts, settings.deadLetter], [1, 1, "admin-dead"]);
  await client.purgeQueue("admin-live");
  assert.equal(await client.pop("admin-live"), undefined);
  await client.deleteQueue("admin-live");
  assert.deepEqual((await client.listQueues("admin-")).map((queue) => queue.name), ["admin-dead"]);
});

test("a webhook is set, and its secret signs the calls", { timeout: 30_000 }, async () => {
  const webhook = `http://${receiverHost}/orders`;
  const called = once(receiver, "request");
  const queue = await node.queue(["paid"], { webhook });
  assert.equal((await client.getQueue(queue)).settings.webhook, webhook);
  const key = Buffer.from((await client.webhookSecret(queue)).replace("whsec_", ""), "base64");
  const [{ headers }] = await called;
  const mac = createHmac("sha256", key).update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.paid`);
  assert.equal(headers["webhook-signature"], `v1,${mac.digest("base64")}`);
  await client.setQueue(queue, { webhook: null });
  assert.equal((await client.getQueue(queue)).settings.webhook, null);
  await assert.rejects(client.webhookSecret(queue), { kind: "not_found" });
});

test("a topic passes on what its filters match", async () => {
  const queue = await node.queue();
  await client.createTopic("events");
  await client.subscribe("events", queue, { region: "eu" });
  const subscriptions = [{ queue, filter: { region: "eu" } }];
  const keepsNothing = { retention: null, maxBytes: null, partitions: null };
  assert.deepEqual(await client.listTopics(), [{ name: "events", subscriptions, ...keepsNothing }]);
  await Promise.all(["us", "eu"].map((region) => client.push("events", region, { headers: { region } })));
  assert.equal((await client.pop(queue)).text, "eu");
  await client.unsubscribe("events", queue);
  await assert.rejects(client.push("events", ""), { kind: "conflict" });
  await client.deleteTopic("events");
  assert.deepEqual(await client.request("GET", "topics"), { topics: [] });
});

test("a table keeps rows, in the order of its index", async () => {
  const table = await client.createTable("stock", "counts");
  const [key, value] = ["a/../b &c=+%", Buffer.from([255, 0])];
  const { version } = await table.put(key, value, { index: 2n ** 64n - 1n, time: 2n ** 60n + 1n, ttl: 3600 });
  const row = await table.get(key);
  assert.deepEqual([row.value, row.version, row.index, row.time], [value, version, 2n ** 64n - 1n, 2n ** 60n + 1n]);
  assert(row.expiresAt > new Date());
  assert.equal((await table.put(key, "", { time: 1 })).outcome, "outdated");
  assert.deepEqual(await table.delete(key, { ifVersion: version + 1 }), { outcome: "conflict", version });
  await assert.rejects(table.put(key, "", { index: 2 ** 53 }), { kind: "invalid" });
  await Promise.all([4, 2, 0, 3, 1].map((index) => table.put(`row-${index}`, "", { index })));
  const rows = await collect(table.scan({ ranges: [[1, 3]], pageSize: 2 }));
  assert.deepEqual(rows.map((row) => row.key), ["row-1", "row-2", "row-3"]);
  assert.equal((await table.stats()).rows, 6);
  assert.deepEqual((await client.listTables()).map((table) => [table.kind, table.watchVersion]), [["counts", 0]]);
  await client.deleteTable("stock");
  await assert.rejects(table.get(key), { kind: "not_found" });
});

test("a watched table reports its changes", async () => {
  const table = await client.createTable("vans", "positions");
  const definition = Buffer.from([255]);
  await table.addWatches([{ name: "../a b", definition }, { name: "other", definition: "" }]);
  const { watches, version } = await table.watches();
  assert.deepEqual(watches.find((watch) => watch.name === "../a b").definition, definition);
  await table.put("van", "here", { index: 1 });
  const delivery = await client.pop(table.changeQueue, { wait: 10 });
  const { change } = delivery;
  assert.deepEqual([change.cause, change.old, `${change.new.value}`], ["written", undefined, "here"]);
  await delivery.ack();
  await table.removeWatch("../a b");
  await table.endWatches([watches.find((watch) => watch.name === "other").id], "done");
  const ended = (await table.watches(version)).watches;
  assert.deepEqual(ended.map((watch) => [watch.ended > 0, watch.note || ""]).sort(), [[true, ""], [true, "done"]]);
  await eventually("the watches to settle", async () => {
    await (await client.pop(table.changeQueue))?.ack();
    return (await table.stats()).settledVersion >= Math.max(...ended.map((watch) => watch.changed));
  });
  await table.forgetWatches(ended.map((watch) => watch.id));
  assert.deepEqual((await table.watches()).watches, []);
});
