// Looking into queues, and dead letters.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";

const markup = (where) => `<img class="injected" src="x" onerror="throw 1"><b class="injected">${where}</b>`;
const FRAMES = '  File "worker.py", line 7, in charge\n    card.charge(order)\n'.repeat(9);
const TRACEBACK = `Traceback (most recent call last):\n${FRAMES}ValueError: card declined\n`;

inEachBrowser("messages", 1, (stage) => {
  test("a short list says why it is short, and any body can be seen in Base64", async () => {
    const { cluster, tab } = stage;
    const headers = { text: "plain", bytes: { base64: "/wCAAQ==" }, twice: { base64: ["YQ==", "Yg=="] } };
    const messages = [{ body_base64: "/wAB", headers }, { body: "\b\u0001" }, { body: "é" }, { body: "", delay: "1h" }];
    await cluster.api("PUT", "queues/odd");
    await cluster.api("POST", "queues/odd/messages", { messages });
    await tab.go("/queues/odd");
    await tab.shows("#messages", /3 shown of 3 ready.*no other ready messages.*1 delayed/);
    for (const start of ["binary3 B", "binary2 B", "é"]) await tab.click("summary", start);
    await tab.press("Show as Base64");
    const lines = ["text: plain", "bytes, in Base64: /wCAAQ==", "twice, in Base64: Yg=="];
    for (const text of ["/wAB", "CAE=", "w6k=", ...lines]) await tab.shows(".message pre", text);
    await tab.capture("queue");
    assert.equal((await cluster.queue("odd")).ready, 3);

    await cluster.api("PUT", "queues/large");
    const large = { body: `${"x".repeat(600_000)}end`, key: "one shard" };
    await cluster.api("POST", "queues/large/messages", { messages: Array(6).fill(large) });
    await tab.go("/queues/large");
    await tab.shows("#messages", /[1-5] shown of 6 ready.*about 1 MiB/);
    await tab.click("summary", "xxx");
    await tab.press("Show all 600,003 characters");
    await tab.shows(".message pre", "xend");
  });

  test("markup stays text in bodies, keys, tenants, headers, errors and the filter", async () => {
    const { cluster, tab } = stage;
    const [body, key, tenant] = ["body", "key", "tenant"].map(markup);
    await cluster.createDeadLetterQueue("marked-dead", "marked");
    const headers = { [markup("name")]: markup("value") };
    await cluster.fail("marked", { body, key, tenant, headers }, markup("error"));
    await tab.go(`/queues?${new URLSearchParams({ prefix: markup("filter") })}`);
    await tab.shows(".empty", markup("filter"));
    await tab.go("/dead-letters/marked-dead");
    await tab.click("summary", "<img");
    for (const where of ["body", "key", "tenant", "name", "value", "error"]) await tab.shows("dd", markup(where));
    await tab.shows("td", markup("error"));
    assert.equal(await tab.page.$(".injected"), null);
  });

  test("dead letters are found by name or with no source, agree with their count, and show their cause", async () => {
    const { cluster, tab } = stage;
    await cluster.createDeadLetterQueue("failures", "orders");
    await cluster.fail("orders", { body: "first" }, TRACEBACK);
    await cluster.holds("failures", 1);
    await tab.go("/dead-letters");
    await tab.type("#filter", "fail");
    await tab.counts("#dead-letter-queues tbody tr", 1);
    await tab.shows("#dead-letter-queues tbody tr", /^failuresorders1/);
    await tab.shows("summary .error", /^ValueError: card declined$/);

    await cluster.fail("orders", { body: "second" }, TRACEBACK);
    await tab.shows("#dead-letter-queues td.number", /^2$/);
    await tab.counts("summary", 2);
    await tab.shows("#messages tbody tr", /^ValueError: card declinedorders2$/);

    await tab.click("summary", "first");
    await cluster.fail("orders", { body: "third" }, "no such address");
    await tab.shows("#messages .notice", /3 ready now.*a message is open/);
    await tab.capture("dead-letters");
    await tab.click("summary", "first");
    await tab.counts("summary", 3);

    await cluster.api("DELETE", "queues/orders");
    await tab.page.reload();
    await tab.shows("#dead-letter-queues tbody tr", /^failuresno source found3/);
  });

  test("a redrive is a success only if it empties the queue", async () => {
    const { cluster, tab } = stage;
    await cluster.createDeadLetterQueue("mixed", "kept", "gone");
    for (const source of ["kept", "gone"]) await cluster.fail(source, { body: source }, "no");
    await cluster.holds("mixed", 2);
    await cluster.api("DELETE", "queues/gone");
    await tab.go("/dead-letters/mixed");
    await tab.shows("#messages", "Messages in mixed");
    await tab.act("Redrive");
    await tab.reports("warn", "Sent 1 dead letter back. mixed still holds 1 message.");
    await tab.counts("summary", 1);
    await tab.act("Redrive");
    await tab.reports("warn", "Nothing was sent back. mixed still holds 1 message.");
    await cluster.api("PUT", "queues/gone");
    await tab.act("Redrive");
    await tab.succeeds("Sent 1 dead letter back. mixed is empty.");
    await tab.shows("#messages", "0 shown of 0 ready");
  });
});
