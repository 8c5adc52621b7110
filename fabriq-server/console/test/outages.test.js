// The console while its own node, or others of the three, stand still. Each test goes on from the one before.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { eventually } from "./cluster.js";

/** Well under the time-out of a read, so that this cannot be what marks the figures. */
const NOTICED_WITHIN_MS = 15_000;

/** Confirms the open action, and freezes the console's node just before the change itself is sent. */
async function confirmAsItFreezes({ cluster, tab }) {
  await tab.page.evaluate(() => {
    const send = fetch;
    window.fetch = async (url, options) => {
      if (options.method !== "GET" && !url.endsWith("/search")) {
        window.fetch = send;
        await new Promise((resolve) => (window.release = resolve));
      }
      return send(url, options);
    };
  });
  await tab.confirm();
  await eventually("the change to be held", () => tab.page.evaluate(() => "release" in window));
  cluster.freeze(0);
  await tab.page.evaluate(() => {
    window.release();
    delete window.release;
  });
}

async function recover({ cluster, tab }) {
  cluster.thaw();
  await tab.shows("#health", "3 nodes healthy");
  await tab.counts("#trouble *, main .notice, .stale", 0);
}

inEachBrowser("outages", 3, (stage) => {
  test("the ring has a leader and two more copies for each shard", async () => {
    const { cluster, tab } = stage;
    await tab.go("/cluster");
    await tab.shows("#health", "3 nodes healthy");
    await tab.counts(".ring .leader:not(.lost)", 32);
    await tab.counts(".ring .copy:not(.lost)", 64);
    for (const { address } of cluster.info.nodes) await tab.shows("#nodes tr", new RegExp(`${address}.*up`));
    await tab.capture("cluster");
    await cluster.createDeadLetterQueue("dead", "orders");
    await cluster.fail("orders", { body: "paid" }, "card declined");
  });

  test("with its node frozen, no figure looks fresh, and a pause is not sent to land later", async () => {
    const { cluster, tab } = stage;
    await tab.go("/queues/dead");
    await tab.shows("summary", "paid");
    cluster.freeze(0);
    const frozenAt = Date.now();
    await tab.act("Pause");
    await tab.shows("dialog .waiting");
    await tab.shows("#health", "No answer");
    await tab.shows("main .notice", "These figures are from");
    assert(Date.now() - frozenAt < NOTICED_WITHIN_MS);
    await tab.shows(".stale .legend");
    await tab.shows("#trouble", "Every node has a console");
    await tab.shows("dialog .bad", /Not done.*does not answer/);
    await tab.capture("frozen");

    await recover(stage);
    await tab.reports("muted", /Not done.*answers now/);
    assert.equal((await cluster.queue("dead")).settings.paused, false);
  });

  test("a redrive whose node freezes ends with its outcome unknown, and says when the outage is over", async () => {
    const { tab } = stage;
    await tab.press("Redrive…");
    await tab.shows("dialog .preview", "1 dead letter");
    await confirmAsItFreezes(stage);
    await tab.page.keyboard.press("Escape");
    await tab.shows("dialog .warn", /Outcome unknown.*does not answer/);
    // A new count fails, which says nothing of the first.
    await tab.confirm();
    await tab.shows("dialog .waiting");
    await tab.shows("dialog .warn", "Outcome unknown");
    await recover(stage);
    await tab.reports("warn", /Outcome unknown.*answers now/);
  });

  test("a change that gets no answer times out, and a key is not taken unchecked meanwhile", async () => {
    const { cluster, tab } = stage;
    const other = await stage.openTab();
    await tab.press("Pause…");
    await confirmAsItFreezes(stage);
    await other.go(`key=${cluster.key}0`);
    await other.shows("#gate-status", /does not answer.*not checked/);
    await tab.shows("dialog .warn", /Outcome unknown.*does not answer/);
    await other.counts("header", 0);
    await tab.press("Close");
    await recover(stage);
    await other.shows("#gate-status", "not accepted");
    await other.page.close();
  });

  test("nodes that are down are named, and without a majority a reload still shows the ring", async () => {
    const { cluster, tab } = stage;
    await tab.go("/cluster");
    cluster.freeze(2);
    await tab.shows("#trouble li", new RegExp(`${cluster.info.nodes[2].address}.*down`));
    await tab.counts(".ring .copy.lost", 32);
    await tab.shows("#health", "Degraded");
    await tab.go("/queues");
    await tab.shows("td", "orders");
    cluster.freeze(1);
    await tab.shows("#health", "No majority");
    await tab.shows("main .notice", "These figures are from");
    await tab.shows(".stale td", "orders");
    await tab.act("New queue", { name: "late" });
    await tab.press("Stop waiting");
    await tab.reports("bad", /Not done.*stopped waiting/);
    await tab.go("/cluster");
    await tab.page.reload();
    await tab.counts("#nodes .lost", 2);
    await tab.capture("no-majority");
  });

  test("the console recovers by itself when the cluster has been stopped", async () => {
    const { cluster, tab } = stage;
    await cluster.stop();
    await tab.shows(".stale .ring");
    await tab.go("/dead-letters/dead");
    await tab.shows("#messages .notice", "does not answer");
    await eventually("the same ports", () => cluster.run());
    await recover(stage);
    await tab.shows("#messages", "shown of");
  });
});
