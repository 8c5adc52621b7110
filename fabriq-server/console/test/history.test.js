import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { beforeEach, test } from "node:test";
import { transform } from "esbuild";

const source = await readFile(new URL("../src/charts/history.ts", import.meta.url));
const { code } = await transform(source, { loader: "ts" });
const { forget, record, samplesOf, together } = await import(`data:text/javascript,${encodeURIComponent(code)}`);

const ZERO = { ready: 0, leased: 0, delayed: 0, oldest_age_ms: 0, pushed: 0, acked: 0, expired: 0, dead_lettered: 0 };
const queue = (name, counts) => ({ name, ...ZERO, ...counts });

beforeEach(forget);

test("a rate is the difference of two totals, and is unknown at first, after a purge and after a long gap", () => {
  for (const [at, pushed] of [[0, 500], [2000, 600], [2100, 601], [6000, 640], [8000, 5], [10_000, 7], [99_000, 9]]) {
    record([queue("a", { pushed })], at);
  }
  assert.deepEqual(samplesOf("a").map(({ pushed }) => pushed), [undefined, 50, 50, 10, undefined, 1, undefined]);
});

test("queues add up, and one that appears with a large total makes no spike", () => {
  record([queue("a", { pushed: 10 })], 0);
  const both = [queue("a", { pushed: 30, ready: 1, oldest_age_ms: 7 }), queue("b", { pushed: 9000, ready: 2 })];
  record(both, 2000);
  const { pushed, ready, oldest_age_ms } = together(both).at(-1);
  assert.deepEqual([pushed, ready, oldest_age_ms], [10, 3, 7]);
});

test("the sum has every queue, even one that was read a moment before", () => {
  const all = ["a", "b", "c"].map((name) => queue(name, { ready: 1 }));
  record(all.slice(0, 1), 0);
  record(all, 100);
  assert.deepEqual(together(all).map(({ ready }) => ready), [3]);
});

test("old readings are dropped", () => {
  record([queue("a")], 0);
  record([queue("b")], 3_600_000);
  assert.deepEqual(samplesOf("a"), []);
});
