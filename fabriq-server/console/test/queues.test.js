// The list of queues, a queue's page, topics, and the actions on them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { eventually } from "./cluster.js";
import { NARROW, WIDE } from "./tab.js";

inEachBrowser("queues", 1, (stage) => {
  test("a queue is created, changed, purged and deleted, and a refusal keeps what was typed", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/spent");
    await tab.act("New queue", { name: "spent" });
    await tab.shows("dialog .bad", "exists already");
    await tab.fill({ name: "jobs" });
    await tab.confirm();
    await tab.succeeds("Created jobs");
    const { settings: defaults } = await cluster.queue("jobs");
    await tab.press("Change…");
    await tab.shows("dialog");
    const shown = await tab.page.$$eval("dialog input", (inputs) =>
      inputs.map(({ name, type, checked, value }) => [name, type === "checkbox" ? checked : value || null]));
    assert.deepEqual({ name: "jobs", ...Object.fromEntries(shown) }, defaults);

    const spans = { delay: "1s", backoff: "2s", max_backoff: "9m", retention: "2h", dedup_window: "1m" };
    await tab.fill({ ...spans, max_attempts: "3", dead_letter: "spent", max_messages: "50", max_bytes: "9000" });
    await tab.click("[name=dead_letter_expired]");
    await tab.fill({ lease: "soon" });
    await tab.confirm();
    await tab.shows("dialog .bad", /Not done.*lease/);
    await tab.capture("settings");
    await cluster.api("PATCH", "queues/jobs", { paused: true });
    await tab.fill({ lease: "45s" });
    await tab.confirm();
    await tab.succeeds("Changed in jobs");
    const limits = { max_attempts: 3, dead_letter: "spent", max_messages: 50, max_bytes: 9000 };
    const wanted = { ...defaults, ...spans, ...limits, lease: "45s", dead_letter_expired: true, paused: true };
    assert.deepEqual((await cluster.queue("jobs")).settings, wanted);
    await tab.shows(".facts", /Max messages50/);
    await tab.act("Change", { max_messages: "", delay: "0s" });
    await tab.shows(".facts", /Max messagesno limit/);

    await cluster.api("POST", "queues/jobs/messages", { body: "resize" });
    await tab.press("Purge…");
    await tab.press("Cancel");
    await tab.shows("summary", "resize");
    await tab.act("Purge");
    await tab.succeeds("Purged jobs");
    await tab.shows("#messages", "0 shown of 0");
    await tab.act("Delete");
    await tab.shows("h1", "Queues");
    assert.equal((await cluster.request("GET", "/v1/queues/jobs")).status, 404);
  });

  test("a message is pushed with all its fields", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/emails");
    await tab.go("/queues/emails");
    await tab.press("Push…");
    await tab.fill({ body: "a/\nb ", key: "k", priority: "7", dedup_id: "d", tenant: "t" });
    await tab.press("Add a header");
    await tab.fill({ header_name: "region", header_value: "eu" });
    await tab.capture("push");
    await tab.confirm();
    await tab.succeeds(/emails confirmed message.*dedup id/);
    await tab.act("Push", { body: "later", delay: "1h" });
    await tab.shows("summary", /^later.*delayed until/);
    await cluster.api("POST", "queues/emails/messages", { body: "again", dedup_id: "d", key: "k" });
    const { messages } = await cluster.api("GET", "queues/emails/messages");
    assert.deepEqual(messages.map(({ body, key, priority, tenant, headers }) => [body, key, priority, tenant, headers]),
      [["a/\nb ", "k", 7, "t", { region: "eu" }]]);
  });

  test("a double click neither undoes nor repeats an action", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/twice");
    await tab.go("/queues/twice");
    await tab.click("button", "Pause…", 2);
    await tab.shows("dialog", "Pause twice?");
    assert.equal((await cluster.queue("twice")).settings.paused, false);
    await tab.click("button", "Pause", 2);
    await tab.shows(".badge", "paused");
    await tab.press("Push…");
    await tab.click("button", "Push", 2);
    await tab.succeeds("confirmed");
    await tab.press("Push…");
    await tab.shows("dialog");
    await tab.page.$eval("dialog form", (form) => [form.requestSubmit(), form.requestSubmit()]);
    await tab.succeeds("confirmed");
    const { pushed, settings } = await cluster.queue("twice");
    assert.deepEqual([pushed, settings.paused], [2, true]);
  });

  test("a topic is created, subscribed to, pushed to and deleted", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/billing");
    await tab.go("/topics");
    await tab.act("New topic", { name: "events" });
    await tab.shows("section", /events.*No queue subscribes/);
    await tab.act("Push");
    await tab.reports("bad", "Not done");
    await tab.act("Subscribe", { queue: "billing" });
    await tab.shows("tbody tr", /billing.*every message/);
    await tab.act("Push", { body: "paid" });
    await cluster.holds("billing", 1);
    await tab.succeeds("confirmed");
    await tab.press("Filter…");
    await tab.press("Add a header");
    await tab.fill({ header_name: "region", header_value: "eu" });
    await tab.confirm();
    await tab.shows("tbody tr", /billing.*region: eu/);
    await tab.capture("topics");
    await tab.act("Unsubscribe");
    await tab.shows("section", "No queue subscribes");
    await tab.act("Delete");
    await tab.shows(".empty", "No topics");
  });

  test("the list shows depth, age and rates as they change", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "queues/orders");
    await tab.go("/queues?prefix=orders");
    await cluster.api("POST", "queues/orders/messages", { messages: Array(7).fill({ body: "paid" }) });
    await eventually("a depth, an age and rates", async () => {
      await cluster.api("POST", "queues/orders/messages", { body: "paid" });
      const { messages } = await cluster.api("POST", "queues/orders/pop", { wait: "30s", lease: "10m" });
      await cluster.api("POST", "queues/orders/ack", { receipts: [messages[0].receipt] });
      const [, ready, , , , age, pushed, acked] = await tab.texts("td");
      return ready >= 7 && /^\d+m?s/.test(age) && pushed > 0 && acked > 0;
    });
    await eventually("the charts to be drawn", () => tab.page.$$eval(".spark canvas", (all) => all.every((canvas) =>
      canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean))));
    await tab.capture("queues");
    await tab.go("/cluster");
    await tab.shows("#hops", /0 hops.*100\.0%/);
  });

  test("every page fits a phone", async () => {
    const { cluster, tab } = stage;
    const long = "long".repeat(32);
    await cluster.createDeadLetterQueue(long, "short");
    await cluster.api("PUT", "topics/news");
    await cluster.api("PUT", `topics/news/subscriptions/${long}`);
    await tab.page.setViewport(NARROW);
    for (const [name, fragment, selector] of [
      ["queues", "/queues", "tbody"], ["dead-letters", "/dead-letters", "#messages .empty h3"],
      ["topics", "/topics", "tbody"], ["keys", "/keys", "tbody"], ["cluster", "/cluster", ".ring"],
      ["queue", `/queues/${long}`, "#messages .empty h3"],
    ]) {
      await tab.go(fragment);
      await tab.shows(selector);
      await tab.capture(`narrow-${name}`);
    }
    await tab.press("Push…");
    await tab.press("Add a header");
    await tab.capture("narrow-push");
    await tab.press("Cancel");
    await tab.page.setViewport(WIDE);
  });

  test("a reload keeps the filter and the page, and the focus stays when a row is added", async () => {
    const { cluster, tab } = stage;
    const { keyboard } = tab.page;
    const many = Array.from({ length: 55 }, (_, index) => `many-${String(index).padStart(2, "0")}`);
    await Promise.all(many.map((name) => cluster.api("PUT", `queues/${name}`)));
    await tab.go("/queues");
    await keyboard.type("/many");
    await eventually("the whole filter", () => tab.page.evaluate(() => location.hash.endsWith("prefix=many")));
    await tab.shows("tbody tr:first-child", "many-00");
    await tab.press("Next");
    await tab.shows(".summary", /Page 2.* 5 queues/);
    await tab.page.reload();
    await tab.shows(".summary", /Page 2.* 5 queues/);
    assert.equal(await tab.page.$eval("#filter", (field) => field.value), "many");

    await tab.page.focus("a[href$=many-53]");
    await cluster.api("PUT", "queues/many-50a");
    await tab.shows("td", "many-50a");
    assert.equal(await tab.page.evaluate(() => document.activeElement.textContent), "many-53");
    await keyboard.press("Enter");
    await tab.shows("h1", "many-53");
    await tab.click("nav a", "Queues");
    await tab.shows(".summary", /Page 2.* 6 queues/);
    await tab.press("Previous");
    await tab.shows(".summary", /Page 1.*50 queues/);
  });
});
