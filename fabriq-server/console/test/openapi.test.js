// Holds openapi.json against what a node really takes and answers.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { Cluster } from "./cluster.js";

const source = readFileSync(new URL("../../openapi.json", import.meta.url), "utf8");
// Clients must put up with new members, but here each one has to be described.
const closed = JSON.parse(source, (_, part) => (part?.properties ? { ...part, additionalProperties: false } : part));
const ajv = addFormats(new Ajv({ strict: false })).addSchema({ components: closed.components }, "api");

const operations = Object.fromEntries(Object.entries(closed.paths).flatMap(([path, item]) => Object.entries(item)
  .filter(([, operation]) => operation.operationId)
  .map(([method, operation]) => [operation.operationId, { ...operation, path, method: method.toUpperCase() }])));

const resolve = (part) => part.$ref?.split("/").slice(1).reduce((inner, name) => inner[name], closed) ?? part;

function conform(value, schema) {
  const validate = ajv.compile(JSON.parse(JSON.stringify(schema).replaceAll('"#/', '"api#/')));
  assert(validate(value), `${ajv.errorsText(validate.errors)} in ${JSON.stringify(value)}`);
}

let cluster;
/** Another cluster, as the SQS service of an import and the host of a webhook. */
let sqs;
/** The last body with which each operation succeeded. The test of scopes reuses them, on other queues. */
const succeeded = new Map();

/** Calls an operation with its path's parameters in order, and checks the answer against the description. */
async function send(id, names, { query = "", ...options } = {}) {
  const { path, method, responses } = operations[id];
  const remaining = [...names];
  const answer = await cluster.request(method, path.replace(/{\w+}/g, () => remaining.shift()) + query, options);
  const described = responses[answer.status] ?? (answer.status >= 400 && responses.default);
  assert(described, `${id} answered ${answer.status}`);
  const { content } = resolve(described);
  assert(content ? content[answer.type] : !answer.text, `${id} answered with ${answer.type}: ${answer.text}`);
  if (answer.json) conform(answer.json, content[answer.type].schema);
  return answer;
}

async function ok(id, names = [], body = undefined, query = "") {
  if (body) conform(body, resolve(operations[id].requestBody).content["application/json"].schema);
  const { status, text, json } = await send(id, names, { body, query });
  assert(status < 300, `${id}: ${status} ${text}`);
  succeeded.set(id, body);
  return json;
}

before(async () => {
  sqs = await Cluster.start(1);
  const [{ address }] = sqs.info.nodes;
  cluster = await Cluster.start(2, { FABRIQ_IMPORT_FROM: address, FABRIQ_WEBHOOK_TO: address });
});
after(() => Promise.all([cluster?.remove(), sqs?.remove()]));

test("the checker refuses a missing, a mistyped and an undescribed member", () => {
  const stored = { $ref: "#/components/schemas/Stored" };
  conform({ id: "a" }, stored);
  for (const wrong of [{}, { id: 1 }, { id: "a", more: 1 }]) assert.throws(() => conform(wrong, stored));
});

test("the open routes", async () => {
  assert.deepEqual(await ok("describe"), JSON.parse(source));
  for (const id of ["health", "ready", "metrics", "console"]) {
    await ok(id);
    assert.equal((await send(id, [], { key: "" })).status, 200);
  }
});

test("queues and messages", async () => {
  await ok("createQueue", ["dead"]);
  await ok("createQueue", ["q"], { lease: "10m", max_attempts: 1, dead_letter: "dead", retention: 86_400 });
  const { settings } = await ok("showQueue", ["q"]);
  await ok("setQueue", ["q"], { ...settings, retention: null, max_messages: 1000 });
  await ok("createQueue", ["dead"], { lease: "30s" });
  await ok("setQueue", ["q"], { paused: false });
  const { next } = await ok("listQueues", [], undefined, "?limit=1");
  assert.equal((await ok("listQueues", [], undefined, `?prefix=&cursor=${encodeURIComponent(next)}`)).next, null);

  const full = { body_base64: "/wA=", key: "k", delay: 0, dedup_id: "d", priority: 3, tenant: "t" };
  const headers = { text: "b", bytes: { base64: "/wA=" }, twice: { base64: ["YQ==", "Yg=="] } };
  await ok("push", ["q"], { messages: [full, { body: "b", headers }] });
  const { messages } = await ok("peek", ["q"], undefined, "?count=5");
  assert.deepEqual(messages.map((message) => message.headers), [{}, headers]);
  const pop = async () => (await ok("pop", ["q"], { max: 1, wait: "60s", lease: 600 })).messages[0].receipt;
  const [first, second] = [await pop(), await pop()];
  await ok("renew", ["q"], { receipts: [first], lease: "10m" });
  await ok("nack", ["q"], { receipts: [first], error: "no", delay: "0s" });
  const { results } = await ok("ack", ["q"], { receipts: [first, second] });
  assert.deepEqual(results.map(({ error }) => error?.code), ["conflict", undefined]);

  await cluster.holds("dead", 1);
  assert.equal((await ok("peek", ["dead"])).messages[0].origin.error, "no");
  assert.deepEqual(await ok("redrive", ["dead"]), { moved: 1, skipped: 0 });
  await ok("purgeQueue", ["q"]);
  await ok("deleteQueue", ["q"]);
});

test("giving messages back, and handing them over", async () => {
  for (const name of ["input", "output"]) await ok("createQueue", [name]);
  await ok("push", ["input"], { body: "b" });
  const terms = { wait: "60s", lease: "10m", prefetch: true };
  const pop = async () => (await ok("pop", ["input"], terms)).messages[0];
  await send("pop", ["input"], { body: terms, headers: { "idempotency-key": "lost" } });
  await ok("cancelPop", ["input"], { pop: "lost" });
  const receipts = [(await pop()).receipt];
  await ok("start", ["input"], { receipts });
  const outputs = [{ to: "output", body: "b", key: "k" }];
  await ok("pushPart", ["input"], { receipt: receipts[0], progress: 1, outputs });
  await ok("release", ["input"], { receipts });

  const { receipt, attempt, progress } = await pop();
  assert.deepEqual([attempt, progress], [1, 1]);
  const items = [receipts[0], receipt].map((each) => ({ receipt: each, outputs }));
  const { results } = await ok("ackAndPush", ["input"], { items });
  assert.deepEqual(results.map(({ error }) => error?.lease_lost), [true, undefined]);
  assert.deepEqual(await ok("ackAndPush", ["input"], { receipt, outputs }), {});
  await cluster.holds("output", 2);
});

test("a webhook", async () => {
  const webhook = `${sqs.origin}/hook`;
  await cluster.api("PUT", "queues/hooked", { webhook });
  assert.equal((await ok("showQueue", ["hooked"])).settings.webhook, webhook);
  assert.match((await ok("showWebhookSecret", ["hooked"])).secret, /^whsec_/);
  await ok("setQueue", ["hooked"], { webhook: null });
  assert.equal((await send("showWebhookSecret", ["hooked"])).status, 404);
});

test("tables, their rows and their watches", async () => {
  const table = ["vans"];
  await ok("createTable", table, { kind: "test" });
  assert.deepEqual((await ok("listTables")).tables.map(({ name }) => name), table);
  const watches = [{ name: "a", definition_base64: "/wA=" }, { name: "b", definition: "d", ranges: [[0, "9"]] }];
  await ok("addWatches", table, { watches });

  const index = "9223372036854775809";
  const { results } = await ok("writeRows", table, {
    writes: [
      { key: "k", value_base64: "/wA=", index, time: 2, ttl: "1h" },
      { key: "k", value: "v", if_version: 0, time: 2 },
      { key: "k", delete: true, time: 1 },
      { key: "k", value: "v", at: "2200-01-01T00:00:00Z" },
    ],
  });
  assert.deepEqual(results.map(({ outcome }) => outcome), ["done", "conflict", "outdated", "ahead"]);
  const { row } = await ok("getRow", table, undefined, "?key=k");
  assert.equal(row.index, index);
  assert.deepEqual(await ok("getRow", table, undefined, "?key=missing"), { row: null });
  assert.deepEqual((await ok("scanRows", table, { ranges: [[index, index]], limit: 10 })).rows, [row]);
  assert.equal((await ok("showTable", table)).rows, 1);
  const { json: { messages } } = await send("pop", ["vans.changes"], { body: { wait: "60s" } });
  assert.equal(messages[0].change.new.key, "k");

  const ids = (await ok("listWatches", table, undefined, "?since=0")).watches.map(({ id }) => id);
  await ok("removeWatch", [...table, "a"]);
  await ok("endWatches", table, { ids, note: "n" });
  assert.deepEqual((await ok("listWatches", table)).watches.map(({ ended }) => Boolean(ended)), [true, true]);
  await ok("forgetWatches", table, { ids });
  await ok("deleteTable", table);
});

test("finding messages, and changing them by id or by selection", async () => {
  await cluster.createDeadLetterQueue("letters", "source");
  await cluster.fail("source", { body: "a", key: "k", tenant: "t", headers: { region: "eu" } }, "No card");
  await cluster.holds("letters", 1);
  const filter = { state: "ready", key: "k", headers: { region: "eu" }, error: "no", older_than: 0, newer_than: "1h" };
  const { messages: [{ id }] } = await ok("searchMessages", ["letters"], { ...filter, limit: 1, cursor: "0" });
  assert.equal((await ok("groupErrors", ["letters"])).errors[0].count, 1);

  const letter = ["letters", id];
  await ok("correctMessage", letter, { body_base64: "/wA=" });
  await ok("pop", ["letters"], { wait: "60s", lease: "10m" });
  assert.equal((await ok("showMessage", letter)).holder.key, cluster.info.access_key);
  await ok("releaseMessage", letter);
  await ok("rescheduleMessage", letter, { at: new Date(Date.now() + 3_600_000).toISOString() });
  assert((await ok("showMessage", letter)).delayed_until);
  await ok("rescheduleMessage", letter, { delay: 0 });

  const selection = { ...filter, ids: [id], limit: 1, dry_run: true };
  assert.deepEqual(await ok("redrive", ["letters"], selection), { moved: 1, skipped: 0 });
  assert.deepEqual(await ok("deleteMessages", ["letters"], selection), { deleted: 1, skipped: 0 });
  await ok("moveMessages", ["letters"], { ...selection, dry_run: false, to: "source" });
  await ok("deleteMessage", ["source", id]);
  await ok("push", ["source"], { body: "b", at: "2020-03-01T09:00[Europe/Paris]" });
});

test("an import", async () => {
  await sqs.request("PUT", "/v1/queues/old");
  await sqs.request("POST", "/v1/queues/old/messages", { body: { body: "b" } });
  await ok("createQueue", ["new"]);
  const from_sqs = `http://${sqs.info.nodes[0].address}/000000000000/old`;
  const source = { from_sqs, access_key_id: sqs.info.access_key, secret_access_key: sqs.info.secret_key };
  assert.equal((await ok("importMessages", ["new"], source)).moved, 1);
  await cluster.holds("new", 1);
});

test("topics", async () => {
  await ok("createTopic", ["t"]);
  await ok("subscribe", ["t", "dead"], { filter: { region: "eu" } });
  await ok("publish", ["t"], { body: "b" });
  assert.equal((await ok("listTopics")).topics[0].subscriptions.length, 1);
  await ok("unsubscribe", ["t", "dead"]);
  await ok("deleteTopic", ["t"]);
});

test("a retained topic, and a group that reads it", async () => {
  const [topic, group] = ["scoped-records", encodeURIComponent("a/b c")];
  await ok("createTopic", [topic], { retention: "forever", max_bytes: "1 GiB", partitions: 1 });
  await ok("publish", [topic], { messages: [{ body: "a", key: "k", headers: { a: "b" } }, { body_base64: "/wA=" }] });
  await ok("setTopic", [topic], { retention: 86_400, max_bytes: 0, partitions: 2 });
  assert.deepEqual((await ok("showTopic", [topic])).contents.map(({ end }) => end), [2, 0]);
  assert.equal((await ok("listTopics")).topics[0].partitions, 2);
  await ok("createQueue", ["replayed"]);
  await ok("subscribe", [topic, "replayed"], { from: "earliest" });
  await cluster.holds("replayed", 2);

  const found = await ok("readTopic", [topic], { from: "1h", to: "latest", partitions: [0], key: "k", max: 5 });
  assert.deepEqual([found.records.map(({ body }) => body), found.is_at_end], [["a"], true]);
  const { json: { error } } = await send("readTopic", [topic], { body: { positions: [{ partition: 0, offset: 3 }] } });
  assert.equal(error.out_of_range, true);

  const member = { group: decodeURIComponent(group), reader: "r", absence: "10m", wait: "60s" };
  const { records, positions } = await ok("readTopic", [topic], member);
  assert.equal(records[1].body_base64, "/wA=");
  await ok("commit", [group], { topic, reader: "r", positions });
  assert.deepEqual((await ok("listGroups")).groups.map(({ readers, lag }) => [readers, lag]), [[1, 0]]);
  await ok("leaveGroup", [group], { topic, reader: "r" });
  await ok("resetGroup", [group], { topic, to: "earliest" });
  assert.equal((await ok("showGroup", [group])).lag, 2);
  await ok("deleteGroup", [group]);
});

test("schedules and the manifest", async () => {
  await ok("createQueue", ["scoped-messages"], { rate: "10/s", max_leased: 5, max_bytes: 2 ** 30 });
  const times = { cron: "@yearly", time_zone: "Europe/Paris", to: "scoped-messages" };
  await ok("createSchedule", ["s"], { ...times, body_base64: "/wA=", key: "k", priority: 1, headers: { a: "b" } });
  assert.equal((await ok("listSchedules")).schedules[0].body_base64, "/wA=");
  await ok("deleteSchedule", ["s"]);
  await ok("createSchedule", ["scoped"], { ...times, body: "b", replace: true });
  const { toml } = await ok("exportManifest");
  assert.deepEqual(await ok("applyManifest", [], { toml, prune: true, dry_run: true }), { changes: [] });
  await ok("applyManifest", [], { toml: "" });
});

test("the number of copies", () => ok("setCluster", [], { copies: 3 }));

test("keys", async () => {
  const rights = [{ scope: "pop", prefix: "a" }, { scope: "see", name: "b" }];
  const { id, secret, ...made } = await ok("createKey", [], { name: "k", rights });
  assert.deepEqual(made.rights, rights);
  assert(!JSON.stringify(await ok("listKeys")).includes(secret));
  await ok("showOwnKey");
  assert.equal(await ok("revokeKey", [id]), undefined);
});

test("a revocation names the keys that go with it and the links that stay", async () => {
  const key = await cluster.createKey("maker", { scope: "admin", prefix: "" });
  const body = { name: "made", rights: [{ scope: "see", name: "a" }] };
  const { json: made } = await send("createKey", [], { key, body });
  await send("createQueue", ["linked"], { key, body: { max_attempts: 1, dead_letter: "dead" } });
  const { keys, links } = await ok("revokeKey", [key.split(":")[0]]);
  assert.deepEqual(keys.map(({ id }) => id), [made.id]);
  assert.deepEqual(links, [{ kind: "dead_letter", from: "linked", to: "dead" }]);
});

test("errors have the described form and status", async () => {
  for (const [status, code, id, name, options] of [
    [400, "invalid", "pop", "dead", { body: { mx: 1 } }],
    [400, "invalid", "purgeQueue", "dead", { body: { dry_run: true } }],
    [401, "denied", "metrics", "", { key: "wrong:key" }],
    [400, "invalid", "peek", "dead", { query: "?cont=1" }],
    [403, "forbidden", "purgeQueue", "dead", { headers: { "sec-fetch-site": "cross-site" } }],
    [403, "forbidden", "purgeQueue", "dead", { headers: { "sec-fetch-site": "same-site" } }],
    [404, "not_found", "showQueue", "missing", {}],
    [409, "conflict", "createQueue", "dead", { body: { lease: "1s" } }],
    [413, "too_large", "push", "dead", { body: { body: "x".repeat(2 ** 20 + 1) } }],
  ]) {
    const answer = await send(id, [name], options);
    assert.deepEqual([answer.status, answer.json?.error?.code], [status, code], `${id}: ${answer.text}`);
  }
});

test("each route needs the scope that is described", async () => {
  const allows = { push: ["push", "any", "key"], pop: ["pop", "any", "key"], see: ["any", "key"], other: ["key"] };
  allows.admin = ["admin", "pop", ...allows.push];
  for (const [kind, allowed] of Object.entries(allows)) {
    const right = kind === "other" ? { scope: "admin", name: "z" } : { scope: kind, prefix: "scoped" };
    const key = await cluster.createKey(kind, right);
    for (const [id, { path, "x-scope": scope }] of Object.entries(operations)) {
      if (!path.startsWith("/v1/")) continue;
      const names = path.includes("/messages/") ? ["scoped-messages", "0-1-0"] : ["scoped", "scoped-too"];
      // A reset makes its group, which the next key must not find.
      if (path.includes("{group}")) names[0] = kind;
      const request = { body: succeeded.get(id), query: id === "getRow" ? "?key=k" : "" };
      assert.equal((await send(id, names, { ...request, key: "" })).status, 401, id);
      const { status, text } = await send(id, names, { ...request, key });
      // These need no right on their group's name, but one on the topic in their body.
      const needed = ["commit", "leaveGroup", "resetGroup"].includes(id) ? "pop" : scope;
      const isRefused = status === 403 || (id === "resetGroup" && status === 404);
      assert.equal(!isRefused, allowed.includes(needed), `${id} with ${kind}: ${status} ${text}`);
    }
  }
});

test("the cluster, and with it every operation", async () => {
  await ok("showCluster");
  await ok("removeNode", [cluster.info.nodes[1].address], undefined, "?lose_copies=true");
  assert.deepEqual([...succeeded.keys()].sort(), Object.keys(operations).sort());
});
