// The console while a cluster of three falls apart and comes back. Each test goes on from the one before.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Cluster, eventually } from "./cluster.js";
import { launch, Tab } from "./tab.js";

let browser, cluster, tab;

before(async () => {
  cluster = await Cluster.start(3);
  await cluster.api("PUT", "queues/orders");
  await cluster.api("POST", "queues/orders/messages", { messages: [..."abcdefgh"].map((key) => ({ body: key, key })) });
  await cluster.api("POST", "queues/orders/pop", { wait: "60s" });
  browser = await launch();
  tab = await Tab.open(browser, cluster.origin);
  await tab.signIn(cluster.key);
});

after(() => Promise.all([browser?.close(), cluster?.remove()]));

const drawn = (selector, count) =>
  eventually(`${count} of ${selector}`, async () => await tab.page.locator(selector).count() === count);

test("the ring has a leader and two more copies for each shard", async () => {
  await tab.go("/cluster");
  await tab.shows("#health", "3 nodes healthy");
  await drawn(".ring .leader:not(.lost)", 32);
  await drawn(".ring .copy:not(.lost)", 64);
  for (const { address } of cluster.info.nodes) await tab.shows("#nodes tr", new RegExp(`${address}.*up`));
  await tab.shows("#hops", "on average");
  await tab.capture("cluster");
});

test("a node that is down is named, and its copies are marked", async () => {
  cluster.signal(2, "SIGSTOP");
  await tab.shows("#trouble li", new RegExp(`${cluster.info.nodes[2].address}.*down`));
  await drawn(".ring .leader:not(.lost)", 32);
  await drawn(".ring .copy.lost", 32);
  await tab.shows("#health", "Degraded");
  await tab.capture("node-down");
});

test("without a majority, figures are marked as old, and a reload still shows the ring", async () => {
  await tab.go("/queues");
  await tab.shows("td", "orders");
  cluster.signal(1, "SIGSTOP");
  await tab.shows("#health", "No majority");
  await tab.shows("main .notice", "These figures are from");
  await tab.shows(".stale td", "orders");
  await tab.capture("no-majority-queues");
  await tab.go("/cluster");
  await tab.page.reload();
  await drawn("#nodes .lost", 2);
  await tab.capture("no-majority");
});

test("a node that does not answer is reported, and the console recovers by itself", async () => {
  await cluster.stop();
  await tab.shows("#trouble", /does not answer.*Every node has a console/);
  await tab.shows(".stale .ring");
  await tab.capture("unreachable");
  await tab.go("/queues");
  await tab.shows("main .notice", "does not answer");
  await eventually("the same ports", () => cluster.run());
  await tab.shows("#health", "3 nodes healthy");
  await tab.shows("td", "orders");
  await drawn("#trouble *, .stale", 0);
  assert.deepEqual(tab.problems, []);
});
