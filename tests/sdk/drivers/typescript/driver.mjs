// Runs one scenario's step with the TypeScript SDK. It takes a JSON argument and prints a JSON object a line.

import { once } from "node:events";
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { connect } from "../../../../sdk/typescript/dist/index.js";

/** Written before it returns, since a handler may block right after. */
function print(value) {
  let rest = Buffer.from(`${JSON.stringify(value)}\n`);
  while (rest.length > 0) {
    try {
      rest = rest.subarray(writeSync(1, rest));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
    }
  }
}

async function hold() {
  await Promise.race([once(process.stdin, "data"), once(process.stdin, "end")]);
  process.stdin.destroy();
}

/** A step gives a name, or milliseconds since 1970. */
function position(text) {
  return /^\d+$/.test(text) ? new Date(Number(text)) : text;
}

const steps = {
  async push(client, { queue, count, keys, pace, headers }) {
    const producer = client.producer(queue);
    const start = performance.now();
    for (let number = 0; number < count; number++) {
      const early = pace ? start + (number * 1000) / pace - performance.now() : 0;
      if (early > 0) await sleep(early);
      await producer.send(`${number}`, { key: keys > 0 ? `k${number % keys}` : undefined, headers });
    }
    await producer.flush();
    return { confirmed: producer.confirmed };
  },

  async pop(client, { queue, wait, lease, then = "ack" }) {
    const delivery = await client.pop(queue, { wait, lease });
    if (!delivery) return { empty: true };
    const { id, text, key = null, attempt, headers } = delivery;
    print({ id, body: text, key, attempt, headers });
    if (then === "hold") await hold();
    if (then === "nack") await delivery.nack("no");
    else if (then === "release") await delivery.release();
    else await delivery.ack();
    return { settled: true };
  },

  async drain(client, { queue, count, lease }) {
    const acks = [];
    for await (const delivery of client.consume(queue, { lease })) {
      print({ body: delivery.text, key: delivery.key ?? null, attempt: delivery.attempt });
      if (acks.push(delivery.ack()) >= count) break;
    }
    return { acked: (await Promise.all(acks)).length };
  },

  work(client, { queue, concurrency, grace, lease, to, suffix = "", hold: holds, sleep: nap, block = 0, fail }) {
    const stop = new AbortController();
    process.on("SIGTERM", () => stop.abort());
    const handler = async (task) => {
      print({ started: task.text, attempt: task.attempt });
      if (holds) await hold();
      if (nap) await sleep(nap * 1000, undefined, { signal: task.signal });
      const until = performance.now() + block * 1000;
      while (performance.now() < until);
      if (fail) throw new Error("no");
      return to ? [{ to, body: task.text + suffix, key: task.key }] : [];
    };
    return client.work(queue, handler, { concurrency, grace, lease, signal: stop.signal });
  },

  async parts(client, { queue, to, parts, stop_after: stopAfter, lease }) {
    const delivery = await client.pop(queue, { wait: 20, lease });
    for (let part = delivery.progress + 1; part <= parts; part++) {
      await delivery.pushPart(part, [{ to, body: `${part}` }]);
      print({ part });
      if (part === stopAfter) return delivery.release();
    }
    return delivery.ack();
  },

  async table(client, { name }) {
    const table = await client.createTable(name, "scenario");
    const writes = [await table.put("a", "1", { index: 2n ** 63n + 1n }), await table.put("a", "2", { ifVersion: 0 })];
    const value = (await table.get("a")).value.toString();
    const indexes = [];
    for await (const row of table.scan()) indexes.push(`${row.index}`);
    writes.push(await table.delete("a"));
    return { outcomes: writes.map((write) => write.outcome), value, indexes, gone: !(await table.get("a")) };
  },

  async topic(client, { name, queue, from }) {
    await client.createTopic(name, { retention: 3600, partitions: 2 });
    await client.setTopic(name, { maxBytes: 2 ** 30, partitions: 3 });
    await client.push(name, "early");
    await client.subscribe(name, queue, {}, { from: position(from) });
    const { partitions, maxBytes, contents } = await client.getTopic(name);
    return { partitions, max_bytes: maxBytes, records: contents.reduce((sum, { start, end }) => sum + end - start, 0) };
  },

  async read(client, { name, from, to, offsets, partitions, key, group, absence, max, then }) {
    const bounds = { from: position(from), to: position(to), offsets };
    const reader = await client.read(name, { ...bounds, partitions, key, group, absence, max });
    print({ opened: true });
    if (then === "hold") await hold();
    for await (const records of reader) {
      for (const { id, key, text } of records) print({ id, key, body: text });
      if (!group) continue;
      await reader.commit();
      print({ committed: records.length });
    }
    return { positions: [...reader.positions].sort(([one], [other]) => one - other) };
  },

  async group(client, { name, group, to }) {
    const listed = (await client.listGroups()).filter((each) => each.name === group);
    await client.resetGroup(group, name, position(to));
    const shown = await client.getGroup(group);
    await client.deleteGroup(group);
    return { lags: [...listed, shown].map(({ lag }) => lag) };
  },
};

const step = JSON.parse(process.argv[2], (_, value) => value ?? undefined);
let client;
try {
  client = await connect(undefined, { timeout: step.timeout });
  const last = await steps[step.do](client, step);
  if (last) print(last);
} catch (error) {
  print({ error: error.kind ?? "other", outcome_unknown: error.outcomeUnknown ?? false, text: error.message });
  process.exitCode = 1;
}
await client?.close();
