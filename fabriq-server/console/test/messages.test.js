// Looking into queues, and dead letters.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";

const markup = (where) => `<img class="injected" src="x" onerror="throw 1"><b class="injected">${where}</b>`;
const FRAMES = '  File "worker.py", line 7, in charge\n    card.charge(order)\n'.repeat(9);
const TRACEBACK = `Traceback (most recent call last):\n${FRAMES}ValueError: card declined\n`;

inEachBrowser("messages", 1, (stage) => {
  test("any body can be seen in Base64, and large ones come in shorter pages", async () => {
    const { cluster, tab } = stage;
    const headers = { text: "plain", bytes: { base64: "/wCAAQ==" }, twice: { base64: ["YQ==", "Yg=="] } };
    const messages = [{ body_base64: "/wAB", headers }, { body: "\b\u0001" }, { body: "é" }, { body: "", delay: "1h" }];
    await cluster.api("PUT", "queues/odd");
    await cluster.api("POST", "queues/odd/messages", { messages });
    await tab.go("/queues/odd");
    await tab.shows("#messages", "4 shown of 4");
    for (const start of ["binary3 B", "binary2 B", "é"]) await tab.click("summary", start);
    await tab.press("Show as Base64");
    const lines = ["text: plain", "bytes, in Base64: /wCAAQ==", "twice, in Base64: Yg=="];
    for (const text of ["/wAB", "CAE=", "w6k=", ...lines]) await tab.shows(".message pre", text);
    await tab.capture("queue");
    assert.equal((await cluster.queue("odd")).ready, 3);

    await cluster.api("PUT", "queues/large");
    const large = { body: `${"x".repeat(600_000)}end`, key: "one shard" };
    for (let count = 0; count < 24; count++) await cluster.api("POST", "queues/large/messages", large);
    await tab.go("/queues/large");
    await tab.shows("#messages .footer", /^Page 1: 1?\d shown of 24/);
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
    await tab.click("#errors button", "<img");
    await tab.shows(".selection", markup("error"));
    await tab.press("Redrive…");
    await tab.shows("dialog", markup("error"));
    assert.equal(await tab.page.$(".injected"), null);
    await tab.press("Cancel");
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
    await tab.shows("#errors tbody tr", /^ValueError: card declinedorders2/);

    await tab.click("summary", "first");
    await cluster.fail("orders", { body: "third" }, "no such address");
    await tab.shows("#messages .notice", /3 messages now.*a message is open/);
    await tab.capture("dead-letters");
    await tab.click("summary", "first");
    await tab.counts("summary", 3);

    await cluster.api("DELETE", "queues/orders");
    await cluster.api("POST", "queues/failures/messages", { messages: Array(30).fill({ body: "plain", priority: 9 }) });
    await tab.page.reload();
    await tab.shows("#dead-letter-queues tbody tr", /^failuresno source found33/);
  });

  test("a redrive is a success only if it empties the queue", async () => {
    const { cluster, tab } = stage;
    await cluster.createDeadLetterQueue("mixed", "kept", "gone");
    for (const source of ["kept", "gone"]) await cluster.fail(source, { body: source }, "no");
    await cluster.holds("mixed", 2);
    await cluster.api("DELETE", "queues/gone");
    await tab.go("/dead-letters/mixed");
    await tab.shows("#messages", "Messages in mixed");
    await tab.press("Redrive…");
    await tab.confirmCount("1 dead letter would be sent back. 1 would be skipped.");
    await tab.reports("warn", "1 dead letter was sent back. 1 was skipped. mixed still holds 1 message.");
    await tab.counts("summary", 1);
    await tab.press("Redrive…");
    await tab.shows("dialog .preview", "0 dead letters would be sent back.");
    assert.deepEqual(await tab.texts("dialog button"), ["Cancel", "Count"]);
    await cluster.api("PUT", "queues/gone");
    await tab.press("Count");
    await tab.confirmCount("1 dead letter would be sent back.");
    await tab.succeeds("1 dead letter was sent back. mixed is empty.");
    await tab.shows("#messages", "0 shown of 0");
  });
});
