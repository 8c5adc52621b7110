// Retained topics: their records, retention and groups. These share the browsers of setup.test.js, since starting
// others would take as long as the tests do.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ZONE_OFFSET_MS } from "./browsers.js";
import { eventually } from "./cluster.js";
import { NARROW } from "./tab.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const BODIES = Array.from({ length: 30 }, (_, index) => `order ${index}`);

/** Runs in the page. The reads of a key's records, after the first, then wait for a call of `letRead`. */
function holdSearches() {
  const send = window.fetch;
  let allowed = 1;
  window.letRead = () => (allowed = Infinity);
  window.fetch = async (address, options) => {
    if (options.body?.includes('"key"')) {
      while (allowed < 1) await new Promise((resolve) => setTimeout(resolve, 20));
      allowed -= 1;
    }
    return send(address, options);
  };
}

export function testRetainedTopics(stage) {
  const lists = (bodies) => eventually(`the records ${bodies}`, async () =>
    String(await stage.tab.texts(".record .body")) === String(bodies));

  test("a retained topic is made, browsed by time, offset and key, and replayed", async () => {
    const { cluster, tab } = stage;
    await tab.go("/topics");
    await tab.press("New topic…");
    await tab.click("[name=is_retained]");
    await tab.fill({ name: "orders", partitions: "3" });
    await tab.confirm();
    await tab.shows("section", "for 7days in 3 partitions");
    // The first ones share a partition, so a page in the order of time takes more from that than from the others.
    for (const [index, body] of BODIES.entries()) {
      await cluster.api("POST", "topics/orders/messages", { body, key: index < 15 ? MARKUP : `k${index}` });
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
    await tab.click("a", "orders");
    await tab.shows("#partitions", "30 records");
    await lists(BODIES.slice(0, 20));
    await tab.press("Next");
    await lists(BODIES.slice(20));
    await tab.capture("topic");

    await tab.page.setViewport(NARROW);
    await tab.type("[name=key]", MARKUP);
    await tab.type("[name=offset]", "13");
    await tab.press("Search");
    await lists(BODIES.slice(13, 15));
    await tab.click(".record summary");
    await tab.shows(".record pre", MARKUP);
    await tab.capture("narrow-topic");

    const { records } = await cluster.api("POST", "topics/orders/read");
    const timeOf = (index) => records.find(({ body }) => body === BODIES[index]).time;
    await tab.go(`/topics/orders?from=${timeOf(17)}&to=${timeOf(22)}`);
    await lists(BODIES.slice(17, 22));
    const shown = await tab.page.$eval("[name=from_time]", (field) => field.valueAsNumber);
    assert.equal(shown, Math.floor(Date.parse(timeOf(17)) / 1000) * 1000 + ZONE_OFFSET_MS);

    await cluster.api("PUT", "queues/replay");
    await tab.press("Subscribe…");
    await tab.fill({ queue: "replay" });
    await tab.page.select("dialog [name=from]", "earliest");
    await tab.confirm();
    await cluster.holds("replay", 30);
  });

  test("a long search for a key is stopped, and goes on", async () => {
    const { cluster, tab } = stage;
    await cluster.api("PUT", "topics/large", { partitions: 1 });
    for (const body of Array(6).fill("x".repeat(1e6))) await cluster.api("POST", "topics/large/messages", { body });
    await cluster.api("POST", "topics/large/messages", { body: "needle", key: "k" });
    await tab.page.evaluate(holdSearches);
    await tab.go("/topics/large?key=k");
    await tab.shows(".search", /Searched [1-6] of 7 records/);
    await tab.click(".search button", "Stop");
    await tab.shows(".search", /Stopped after [1-6] of 7/);
    await tab.page.evaluate(() => window.letRead());
    await tab.press("Go on");
    await lists(["needle"]);
  });

  test("a smaller size asks first and overtakes a group, which is reset and deleted", async () => {
    const { cluster, tab } = stage;
    const group = `${MARKUP} /?%`;
    await cluster.api("POST", `groups/${encodeURIComponent(group)}/reset`, { topic: "large", to: "earliest" });
    await tab.act("Retention", { max_bytes: "1 KiB" });
    await tab.shows("dialog .warn", /Nothing is saved yet.*7 records/);
    assert.equal((await cluster.api("GET", "topics/large")).max_bytes, null);
    await tab.capture("narrow-retention");
    await tab.click("[name=drops]");
    await tab.confirm();
    await tab.succeeds("Saved");
    await eventually("a drop", async () => (await cluster.api("GET", "topics/large")).contents[0].start === 6);
    await tab.go("/topics/large?offset=0");
    await tab.shows("#records .warn", "Retention has dropped");
    await lists(["needle"]);

    await tab.go("/groups");
    await tab.shows("tbody tr", /<img.*overtaken.*7$/);
    await tab.click("td a", MARKUP);
    await tab.shows("h1", group);
    await tab.shows("section .bad", "dropped 6 records");
    await tab.capture("narrow-group");
    await tab.press("Reset…");
    await tab.confirmCount("Its lag would be 1.");
    await tab.shows("section", "1 record behind");
    await tab.counts("section .bad", 0);
    await tab.act("Delete");
    await tab.shows(".empty", "No groups");
  });
}
