// Rates, schedules, the manifest and retained topics.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { eventually } from "./cluster.js";
import { NARROW, WIDE } from "./tab.js";
import { testRetainedTopics } from "./topics.js";

const MARKUP = "<img src=x onerror=alert(1)>";

inEachBrowser("setup", 1, (stage) => {
  test("a queue is made with a rate and a cap", async () => {
    const { cluster, tab } = stage;
    await tab.act("New queue", { name: "emails", rate: "often", max_leased: "5" });
    await tab.shows("dialog .report .bad", "not a rate");
    await tab.fill({ rate: "600/m" });
    await tab.confirm();
    await tab.succeeds("emails");
    const { rate, max_leased } = (await cluster.queue("emails")).settings;
    assert.deepEqual([rate, max_leased], ["600/m", 5]);
    await tab.go("/queues/emails");
    await tab.shows(".facts", /Rate600\/mMax leased5/);
  });

  test("a schedule is made, changed without losing its message, and deleted", async () => {
    const { cluster, tab } = stage;
    await tab.go("/schedules");
    await tab.shows(".empty", "No schedules");
    await tab.act("New schedule", { name: "digest", cron: "0 25 * * *", to: "emails", key: "k", body: MARKUP });
    await tab.shows("dialog .report .bad", "no cron expression");
    await tab.fill({ cron: "0 9 1 1 *" });
    await tab.confirm();
    await tab.shows("tbody tr", /digest0 9 1 1 \* Asia\/.*emails<img src=x.*Jan 1, \d+, 09:00:00/);
    await tab.page.setViewport(NARROW);
    await tab.capture("schedules");
    await tab.page.setViewport(WIDE);

    await tab.act("Change", { cron: "* * * * * *" });
    await tab.succeeds("Saved digest");
    const first = async () => (await cluster.api("GET", "queues/emails/messages")).messages[0];
    const tick = await eventually("a tick", first);
    assert.deepEqual([tick.body, tick.key, tick.headers.schedule], [MARKUP, "k", "digest"]);
    await tab.act("Delete");
    await tab.shows(".empty", "No schedules");
  });

  test("a manifest is shown, and applied once its differences have been", async () => {
    const { cluster, tab } = stage;
    await tab.go("/manifest");
    await tab.shows("#manifest", 'rate = "600/m"');
    await tab.press("Apply…");
    await tab.shows("dialog .preview", "0 changes");
    await tab.fill({ toml: "[queues.emails]\nmax_leased = 5\n[topics.news]" });
    await tab.confirm();
    await tab.shows("dialog .preview", /2 changes.*\n~ queue emails: rate "600\/m" -> none\n\+ topic news/);
    assert.deepEqual((await cluster.api("GET", "topics")).topics, []);
    await tab.confirm();
    await tab.reports("good", "Made 2 changes");
    await tab.shows("#manifest", "[topics.news]");
    await tab.capture("manifest");
  });

  testRetainedTopics(stage);
});
