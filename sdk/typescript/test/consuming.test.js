import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { context, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";

import { connect } from "../dist/index.js";
import { eventually, startNode } from "./support.js";

const node = await startNode();
const { client } = node;
const counts = (changes) => ({ succeeded: 0, failed: 0, released: 0, unconfirmed: 0, ...changes });
const holds = (queue, count, state) =>
  eventually(`${count} ${state}`, async () => (await client.getQueue(queue))[state] === count);

/** Runs a worker that stops as its first task starts. */
function workOnce(queue, handler, options) {
  const stop = new AbortController();
  const stopAndHandle = (task) => {
    stop.abort();
    return handler(task);
  };
  return client.work(queue, stopAndHandle, { ...options, signal: stop.signal });
}

test("the README's first program finds `fabriq dev`, and exits by itself", async () => {
  const readme = await readFile(new URL("../README.md", import.meta.url), "utf8");
  assert.equal(await node.run(/```js\n(.*?)```/s.exec(readme)[1]), "Hello, world");
});

test("what nobody awaits is sent before the exit, and a failed ack is no crash", async () => {
  const [queue, taken] = [await node.queue(["in"]), await node.queue(["in"])];
  await node.runConnected(`
    const lost = await client.pop("${taken}");
    await client.request("POST", "queues/${taken}/messages/" + lost.id + "/release");
    lost.ack();
    lost.ackAndPush([]);
    (await client.pop("${queue}")).ack();
    client.push("${queue}", "out");`);
  const { acked, ready } = await client.getQueue(queue);
  assert.deepEqual([acked, ready], [1, 1]);
  assert.equal((await client.getQueue(taken)).acked, 0);
});

test("an open consumer keeps the process alive, even with no request under way", async () => {
  const queue = await node.queue(["fills the buffer"]);
  const printed = await node.runConnected(`
    const consumer = client.consume("${queue}", { prefetch: 1 });
    await consumer.receive();
    setTimeout(() => consumer.close().then(() => console.log("alive")), 200).unref();`);
  assert.equal(printed, "alive");
});

test("a delivery that is dropped returns", async () => {
  const queue = await node.queue(["dropped"], { lease: 0.3 });
  const printed = await node.runConnected(`
    await client.pop("${queue}").then(() => {});
    setInterval(gc, 50).unref();
    console.log((await client.pop("${queue}", { wait: 20 })).attempt);`);
  assert.equal(printed, "2");
});

test("a message that arrives while the event loop is blocked keeps its lease", async () => {
  const queue = await node.queue([], { lease: 0.9 });
  await client.push(queue, "late", { delay: 0.1 });
  const popped = client.pop(queue, { wait: 10 });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1800);
  const delivery = await popped;
  assert.equal(delivery.attempt, 1);
  await delivery.ack();
});

test("closing gives back the buffer, ends the waiting, and refuses further calls", async () => {
  const [queue, empty] = [await node.queue(["1", "2", "3"]), await node.queue()];
  const closing = await connect(node.url, { name: "tidy" });
  const consumer = closing.consume(queue);
  const waiting = closing.pop(empty, { wait: 60 });
  await holds(queue, 3, "leased");
  const { messages } = await client.request("POST", `queues/${queue}/search`, {});
  assert.equal(messages[0].holder.client, "tidy");
  await closing.close();
  assert.deepEqual([await waiting, await consumer.receive()], [undefined, undefined]);
  assert.equal((await client.getQueue(queue)).ready, 3);
  assert.equal((await client.pop(queue)).attempt, 1);
  await assert.rejects(closing.push(queue, ""), { message: "failed: the client is closed" });
});

test("an output that breaks a limit fails the attempt, and one that is refused does not", async () => {
  const queue = await node.queue(["in"], { backoff: 0 });
  const tooMuch = Array(4).fill({ to: queue, body: "x".repeat(1 << 20) });
  await assert.rejects((await client.pop(queue)).ackAndPush([{ to: "a/b", body: "" }]), { kind: "invalid" });
  await assert.rejects((await client.pop(queue)).ackAndPush(tooMuch), { kind: "too_large" });
  const refused = workOnce(queue, () => ({ to: "missing", body: "" }));
  await assert.rejects(refused, { kind: "not_found", target: "missing" });
  assert.equal((await client.pop(queue, { wait: 10 })).attempt, 3);
});

test("empty values in a handler's result are no outputs", async () => {
  const [queue, to] = [await node.queue(), await node.queue()];
  const output = { to, body: "" };
  for (const result of [null, [], [undefined, undefined], output, [null, output, undefined], new Set([output])]) {
    await client.push(queue, "");
    assert.deepEqual(await workOnce(queue, async () => result), counts({ succeeded: 1 }));
  }
  assert.equal((await client.getQueue(to)).pushed, 3);
});

test("a result that is not an output fails the attempt, and nothing of it is pushed", async () => {
  const [queue, to] = [await node.queue(["in"], { backoff: 0 }), await node.queue()];
  const results = [
    [{ queue: to, body: "" }, "an object without `to`"],
    [{ to }, "an object without `body`"],
    ["", "a string"],
    [0, "a number"],
    [Buffer.alloc(0), "bytes"],
    [(async function* () {})(), "an async iterable"],
    [[{ to, body: "" }, null, { queue: to, body: "" }], "a list whose item 2 is an object without `to`"],
    [[[{ to, body: "" }]], "a list whose item 0 is a list"],
    [[Promise.resolve()], "a list whose item 0 is a promise"],
  ];
  for (const [result, cause] of results) {
    const errors = [];
    const report = await workOnce(queue, () => result, { onError: (error) => errors.push(error) });
    assert.deepEqual(report, counts({ failed: 1 }));
    assert.deepEqual([errors[0].kind, errors[0].detail.split(":")[0]], ["invalid", `the handler returned ${cause}`]);
  }
  assert.equal((await client.pop(queue, { wait: 10 })).attempt, results.length + 1);
  assert.equal((await client.getQueue(to)).pushed, 0);
});

test("a task that runs out of time is told so, and nacked", async () => {
  const queue = await node.queue(["slow"]);
  const errors = [];
  const options = { timeout: 0.05, onError: (error) => errors.push(error.message) };
  assert.deepEqual(await workOnce(queue, (task) => once(task.signal, "abort"), options), counts({ failed: 1 }));
  assert.deepEqual(errors, ["the task timed out after 0.05 s"]);
  assert.equal((await client.pop(queue, { wait: 10 })).attempt, 2);
});

test("a worker gives back what it took ahead of a task that stalls", async () => {
  const queue = await node.queue(Array(60).fill(""));
  const stop = new AbortController();
  let started = 0;
  const handler = (task) => (++started === 30 ? once(task.signal, "abort") : undefined);
  const report = client.work(queue, handler, { signal: stop.signal, grace: 0 });
  await holds(queue, 29, "acked");
  await holds(queue, 1, "leased");
  stop.abort();
  assert.deepEqual(await report, counts({ succeeded: 29, released: 1 }));
});

test("with no tracer, a task's outputs and pushes inherit its trace headers", async () => {
  const [queue, results] = [await node.queue(), await node.queue()];
  const headers = { traceparent: `00-${"a".repeat(32)}-${"b".repeat(16)}-01`, tracestate: "shop=1" };
  const own = { traceparent: `00-${"c".repeat(32)}-${"d".repeat(16)}-00` };
  await client.push(queue, "", { headers });
  await workOnce(queue, async () => {
    await client.push(results, "pushed");
    return [{ to: results, body: "output" }, { to: results, body: "own", headers: own }];
  });
  await client.push(results, "outside");
  const seen = {};
  for (let delivery; (delivery = await client.pop(results)); ) seen[delivery.text] = delivery.headers;
  assert.deepEqual(seen, { pushed: headers, output: headers, own, outside: {} });
});

test("with a tracer, spans link a push to its task and that to its outputs", async (t) => {
  const exporter = new InMemorySpanExporter();
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  t.after(() => [trace, context].forEach((api) => api.disable()));
  const [queue, results] = [await node.queue(), await node.queue()];
  const request = trace.getTracer("shop").startSpan("request");
  const id = await context.with(trace.setSpan(context.active(), request), () => client.push(queue, ""));
  await workOnce(queue, () => {
    trace.getTracer("shop").startSpan("inside").end();
    return [{ to: results, body: "" }];
  });
  await assert.rejects(client.push("missing", ""));

  const [send, inside, process, failed] = exporter.getFinishedSpans();
  assert.deepEqual([send.name, send.kind], [`send ${queue}`, SpanKind.PRODUCER]);
  assert.deepEqual([process.name, process.kind], [`process ${queue}`, SpanKind.CONSUMER]);
  for (const [child, parent] of [[send, request], [process, send], [inside, process]]) {
    assert.equal(child.parentSpanContext.spanId, parent.spanContext().spanId);
  }
  for (const { attributes } of [send, process]) {
    assert.deepEqual([attributes["messaging.system"], attributes["messaging.message.id"]], ["fabriq", id]);
  }
  assert.deepEqual([failed.status.code, failed.attributes["error.type"]], [SpanStatusCode.ERROR, "not_found"]);
  const traceparent = `00-${request.spanContext().traceId}-${process.spanContext().spanId}-01`;
  assert.deepEqual((await client.pop(results, { wait: 10 })).headers, { traceparent });
});
