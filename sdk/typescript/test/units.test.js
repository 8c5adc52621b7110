// What needs no node: URLs, batches, and the verdict on a call's tries.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

import { Verdicts } from "../dist/io/verdicts.js";
import { Outbox } from "../dist/outbox.js";
import { Producer } from "../dist/producer.js";
import { parseUrl } from "../dist/url.js";

const fault = (code, outcome_unknown = false) => ({ error: { code, message: code, outcome_unknown } });
const reply = (status, json) => ({ status, text: JSON.stringify(json) });

/** An outbox whose requests wait for the test's answers. */
function heldOutbox() {
  const requests = [];
  const call = ({ path, body }) =>
    new Promise((resolve) => {
      const bodies = JSON.parse(body).messages.map((message) => message.body);
      requests.push({ path, bodies, answer: (result = { id: "1" }) => resolve(bodies.map(() => result)) });
    });
  return { outbox: new Outbox({ call }, 15), requests };
}

test("a good URL gives its parts", () => {
  const url = parseUrl(` fabriq://K:s3@a.example:1,[::1]:7400/?x=1&ca=${"Ab".repeat(32)}\n`);
  assert.deepEqual(url, { credentials: "K:s3", addresses: ["a.example:1", "[::1]:7400"], ca: "ab".repeat(32) });
});

test("a bad URL names its fault and hides its secret", () => {
  for (const [url, problem] of [
    ["http://K:hunter2@h:1", /start with/],
    ["fabriq://h:1", /no access key/],
    ["fabriq://hunter2@h:1", /no secret/],
    ["fabriq://K:hunter2\r\nx@h:1", /a character/],
    ["fabriq://K:hunter2@h?ca=00", /not host:port/],
    ["fabriq://K:hunter2@h:65536?ca=00", /not host:port/],
    ["fabriq://K:hunter2@h:1,?ca=00", /not host:port/],
    ["fabriq://K:hunter2@h:1", /no ca/],
    ["fabriq://K:hunter2@h:1?ca=00", /64 hexadecimal/],
  ]) {
    const isRight = (error) => error.kind === "invalid" && problem.test(error) && !inspect(error).includes("hunter2");
    assert.throws(() => parseUrl(url), isRight, url);
  }
});

test("a lone message leaves at once, and those behind it go as one", async () => {
  const { outbox, requests } = heldOutbox();
  const [orders, other] = [new Producer(outbox, "orders"), new Producer(outbox, "other")];
  for (const body of ["1", "2", "3"]) {
    await orders.send(body, { key: "k" });
    await setImmediate();
  }
  await other.send("x", { key: "k" });
  await setImmediate();
  assert.deepEqual(requests.map((request) => request.bodies), [["1"], ["x"]]);
  requests[0].answer();
  await setImmediate();
  assert.deepEqual(requests[2].bodies, ["2", "3"]);
});

test("a failed message takes those behind its key with it, and stops the producer until it is flushed", async () => {
  const { outbox, requests } = heldOutbox();
  const producer = new Producer(outbox, "orders");
  await producer.send("first", { key: "k" });
  await setImmediate();
  await producer.send("behind", { key: "k" });
  await producer.send("apart", { key: "other" });
  requests[0].answer(fault("full"));
  await setImmediate();
  assert.deepEqual(requests[1].bodies, ["apart"]);
  requests[1].answer();
  await assert.rejects(producer.send("late", { key: "k" }), { kind: "full" });
  await assert.rejects(producer.flush(), { kind: "full", outcomeUnknown: false });
  await producer.send("again", { key: "k" });
  assert.equal(producer.confirmed, 1);
});

test("a sender waits while the buffer is full", async () => {
  const { outbox, requests } = heldOutbox();
  const producer = new Producer(outbox, "orders");
  let sent = 0;
  void (async () => {
    for (; sent < 20; sent++) await producer.send("x".repeat(1 << 20));
  })();
  await setImmediate();
  assert.equal(sent, 7);
  requests[0].answer();
  await setImmediate();
  assert.equal(sent, 8);
});

test("an outcome is unknown only if a try may have arrived and no later one gave a verdict", () => {
  for (const [repetition, mayHaveArrived, last, message] of [
    ["remembered", false, undefined, /^failed: lost/],
    ["remembered", true, undefined, /^outcome unknown: lost/],
    ["remembered", true, fault("unavailable"), /^outcome unknown: unavailable/],
    ["remembered", false, fault("unavailable", true), /^outcome unknown: unavailable/],
    ["remembered", true, fault("full"), /^failed: full/],
    ["remembered", true, fault("denied"), /^outcome unknown: denied/],
    ["repeatable", true, fault("conflict"), /^outcome unknown: conflict/],
    ["repeatable", false, fault("conflict"), /^failed: conflict/],
    ["read", true, undefined, /^failed: lost/],
  ]) {
    const verdicts = new Verdicts({ repetition });
    verdicts.recordSilence("lost", mayHaveArrived);
    if (last) verdicts.recordReply(reply(409, last));
    assert.throws(() => verdicts.conclude(), { message });
  }
});

test("each item of a batch keeps its first verdict", () => {
  const verdicts = new Verdicts({ repetition: "remembered", items: 2 });
  verdicts.recordReply(reply(429, { ...fault("full"), results: [fault("full"), fault("unavailable", true)] }));
  assert(!verdicts.isComplete);
  verdicts.recordReply(reply(200, { results: [fault("conflict"), {}] }));
  assert.deepEqual(verdicts.conclude(), [fault("full"), {}]);
});
