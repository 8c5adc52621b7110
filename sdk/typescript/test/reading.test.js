import assert from "node:assert/strict";
import { test } from "node:test";

import { connect } from "../dist/index.js";
import { collect, startNode } from "./support.js";

const node = await startNode();
const { client } = node;
const texts = (reads) => reads.flat().map((record) => record.text);

async function topicOf(name, ...bodies) {
  await client.createTopic(name, { retention: "1h", maxBytes: 2 ** 30, partitions: 1 });
  for (const body of bodies) await client.push(name, body);
  return name;
}

test("a record has what was pushed, and limits are lifted", async () => {
  const topic = await topicOf("exact");
  const id = await client.push(topic, Buffer.of(255), { key: "é", headers: { a: "b" } });
  const [[record]] = await collect(await client.read(topic, { to: "latest" }));
  const expected = [id, Buffer.of(255), Buffer.from("é"), { a: "b" }];
  assert.deepEqual([record.id, record.body, record.keyBytes, record.headers], expected);
  assert.ok(Math.abs(record.time - Date.now()) < 30_000);
  await client.setTopic(topic, { retention: null, maxBytes: null });
  const { retention, maxBytes } = await client.getTopic(topic);
  assert.deepEqual([retention, maxBytes], ["forever", null]);
});

test("a reader's mistakes are invalid", async () => {
  const topic = await topicOf("mistakes");
  for (const options of [{ from: "2h" }, { max: 0 }, { group: "g", offsets: [[0, 0]] }, { group: "g", key: "k" }]) {
    await assert.rejects(client.read(topic, options), { kind: "invalid" });
  }
  const reader = await client.read(topic);
  const waiting = reader.poll({ wait: 60 });
  await assert.rejects(reader.poll(), /reading already/);
  await assert.rejects(reader.commit(), /only a reader in a group/);
  await reader.close();
  assert.deepEqual(await waiting, []);
});

test("after its signal a reader still commits, here a part of a read", async () => {
  const topic = await topicOf("parts", "a", "b", "c");
  const stop = new AbortController();
  const reader = await client.read(topic, { group: topic, signal: stop.signal });
  for await (const records of reader) {
    stop.abort();
    await reader.commit(records.slice(0, 1));
  }
  assert.deepEqual(texts(await collect(await client.read(topic, { group: topic, to: "latest" }))), ["b", "c"]);
});

test("closing the client ends a read and leaves the group", async () => {
  const topic = await topicOf("closing");
  await client.resetGroup(topic, topic, "latest");
  const other = await connect(node.url);
  const reading = collect(await other.read(topic, { group: topic }));
  assert.equal((await client.getGroup(topic)).readers, 1);
  await other.close();
  assert.deepEqual(await reading, []);
  assert.equal((await client.getGroup(topic)).readers, 0);
});
