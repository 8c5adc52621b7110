// Importing from SQS, with a second cluster as the SQS service.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { Cluster, eventually } from "./cluster.js";

const numbers = (count) => Array.from({ length: count }, (_, number) => String(number));

async function startSource(stage) {
  stage.source = await Cluster.start(1);
  return { FABRIQ_IMPORT_FROM: new URL(stage.source.origin).host, NO_PROXY: "127.0.0.1" };
}

/** Makes the queue in both clusters, with `count` messages at the source, and opens its page. Gives the fields. */
async function backlog({ cluster, source, tab }, name, count) {
  await source.api("PUT", `queues/${name}`);
  await source.api("POST", `queues/${name}/messages`, { messages: numbers(count).map((body) => ({ body })) });
  await source.holds(name, count);
  await cluster.api("PUT", `queues/${name}`);
  await tab.go(`/queues/${name}`);
  await tab.shows("h1", name);
  const { access_key, secret_key } = source.info;
  const from_sqs = `${source.origin}/000000000000/${name}`;
  return { from_sqs, access_key_id: access_key, secret_access_key: secret_key };
}

/** Checks that each of the `count` messages has arrived once, and is gone from the source. */
async function arrived({ cluster, source }, name, count) {
  await cluster.holds(name, count);
  const bodies = [];
  for (let cursor; cursor !== null;) {
    const { messages, next } = await cluster.api("POST", `queues/${name}/search`, { limit: 1000, cursor });
    bodies.push(...messages.map(({ body }) => body));
    cursor = next;
  }
  assert.deepEqual(bodies.sort(), numbers(count).sort());
  await eventually("an empty source", async () => {
    const { ready, leased, delayed } = await source.queue(name);
    return ready + leased + delayed === 0;
  });
}

inEachBrowser("import", 1, (stage) => {
  after(() => stage.source?.remove());

  test("a backlog arrives, and the secret is hidden and kept nowhere", async () => {
    const { tab } = stage;
    const fields = await backlog(stage, "orders", 120);
    await tab.press("Import from SQS…");
    await tab.fill(fields);
    await tab.counts("dialog [type=password]:is([name=secret_access_key], [name=session_token])", 2);
    await tab.capture("import");
    await tab.confirm();
    await tab.reports("good", "120 messages were moved to orders. The source has none left.");
    await arrived(stage, "orders", 120);

    const traces = await tab.page.evaluate(() => JSON.stringify([
      location.href, { ...sessionStorage }, { ...localStorage }, document.cookie,
      performance.getEntriesByType("resource").map(({ name }) => name),
    ]));
    assert(!traces.includes(fields.secret_access_key));
    await tab.press("Import from SQS…");
    await tab.shows("dialog [name=secret_access_key]");
    assert.equal(await tab.page.$eval("dialog [name=secret_access_key]", (field) => field.value), "");
    await tab.press("Cancel");
    await tab.counts("dialog", 0);
  });

  test("a wrong secret shows the cause, and once it is corrected the report advises on dead letters", async () => {
    const { cluster, source, tab } = stage;
    const fields = await backlog(stage, "emails", 3);
    await source.api("PUT", "queues/dead");
    await source.api("PATCH", "queues/emails", { max_attempts: 5, dead_letter: "dead" });
    await tab.act("Import from SQS", { ...fields, secret_access_key: "wrong" });
    await tab.shows("dialog .bad", /Not done.*SignatureDoesNotMatch/);
    assert.equal((await cluster.queue("emails")).pushed, 0);

    await tab.fill({ secret_access_key: fields.secret_access_key });
    await tab.confirm();
    await tab.shows("dialog .report", /dead-letter queue\. Import that queue too/);
    await tab.reports("warn", "3 messages were moved to emails. The source has none left.");
    await arrived(stage, "emails", 3);
  });

  test("a host that is not allowed is refused without a call, and so is what is no URL", async (t) => {
    const { tab } = stage;
    let connections = 0;
    const server = createServer((_, response) => response.end()).on("connection", () => connections++);
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close().closeAllConnections());
    const fields = await backlog(stage, "refused", 1);
    const from_sqs = `http://127.0.0.1:${server.address().port}/000000000000/refused`;
    await tab.act("Import from SQS", { ...fields, from_sqs });
    await tab.shows("dialog .bad", /Not done.*--import-from/);
    assert.doesNotMatch((await tab.texts("dialog .bad"))[0], /This key has/);
    assert.equal(connections, 0);

    await tab.fill({ from_sqs: "<i>orders</i>" });
    await tab.confirm();
    await tab.shows("dialog .bad", /Not done.*<i>orders<\/i>/);
    await tab.counts("dialog i", 0);
    await tab.reports("bad", "Not done");
  });

  test("progress dims while the source is silent, Stop reports what was moved, and Import goes on", async (t) => {
    const { cluster, source, tab } = stage;
    t.after(() => source.thaw());
    const fields = await backlog(stage, "slow", 25);
    // The import cannot end while the source has this one.
    const { id } = await source.api("POST", "queues/slow/messages", { body: "25", delay: "10m" });
    await tab.act("Import from SQS", fields);
    await tab.shows("#tally:not(.stale)", /^25 moved, and about 1 left.*in flight or delayed/);
    await tab.capture("importing");

    source.freeze(0);
    await tab.shows("#tally.stale", "25 moved");
    await tab.click("button", "Stop", 2);
    await tab.shows("dialog .waiting", "Stopping");
    await tab.shows("dialog button", "Stop waiting");
    source.thaw();
    await tab.shows("dialog .warn", "Stopped. 25 messages were moved to slow. The source had about 1 left.");
    await tab.counts("#tally", 0);
    await cluster.holds("slow", 25);

    await source.api("POST", `queues/slow/messages/${encodeURIComponent(id)}/reschedule`, { delay: 0 });
    await tab.confirm();
    await tab.reports("good", "1 message was moved to slow.");
    await arrived(stage, "slow", 26);
  });

  test("a full queue cuts the import short, and going on doubles nothing", async () => {
    const { cluster, tab } = stage;
    const fields = await backlog(stage, "small", 600);
    await cluster.api("PATCH", "queues/small", { max_messages: 100 });
    await tab.act("Import from SQS", fields);
    await tab.shows("dialog .warn", /Cut short.*full.*moved to small\.$/);
    await cluster.api("PATCH", "queues/small", { max_messages: null });
    await tab.confirm();
    await tab.reports("good", "The source has none left.");
    await arrived(stage, "small", 600);
  });

  test("only a key with admin on every name is offered the import", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/rights");
    for (const [name, isOffered, ...rights] of [
      ["owner", false, { scope: "admin", prefix: "rights" }, { scope: "pop", prefix: "" }],
      ["operator", true, { scope: "admin", prefix: "" }],
    ]) {
      await tab.signIn(await cluster.createKey(name, ...rights));
      await tab.shows("#key-name", name);
      await tab.go("/queues/rights");
      await tab.shows("button", "Purge…");
      assert.equal((await tab.texts("button")).includes("Import from SQS…"), isOffered);
    }
  });
}, startSource);
