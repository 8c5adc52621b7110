// Finding messages in any state, and acting on one or on a selection.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser, ZONE_OFFSET_MS } from "./browsers.js";
import { eventually } from "./cluster.js";
import { NARROW, WIDE } from "./tab.js";

const TRACEBACK = "Traceback:\n  charge(order)\nValueError: card declined\n";

/** The helpers of one browser's tests. */
const on = ({ cluster, tab }) => ({
  cluster,
  tab,
  /** Makes a queue with these messages, and opens its page. Returns their ids. */
  async open(queue, ...messages) {
    await cluster.api("PUT", `queues/${queue}`);
    const { results } = await cluster.api("POST", `queues/${queue}/messages`, { messages });
    await tab.go(`/queues/${queue}`);
    return results.map(({ id }) => id);
  },
  async lease(queue, options) {
    const body = { wait: "60s", lease: "10m" };
    return (await cluster.request("POST", `/v1/queues/${queue}/pop`, { body, ...options })).json.messages[0];
  },
  async search(terms) {
    for (const [name, text] of Object.entries(terms)) await tab.type(`#by-filter [name=${name}]`, text);
    await tab.press("Search");
  },
  async find(id) {
    await tab.type("#by-id input", id);
    await tab.press("Find");
  },
  lists: (...bodies) => eventually(`a list of ${bodies}`, async () =>
    String((await tab.texts("summary .body")).sort()) === String(bodies.toSorted())),
  stored: async (queue) => (await cluster.api("POST", `queues/${queue}/search`)).messages,
  /** Sets the dialog's time to a day from now, and returns that. The keys for it differ with browser and locale. */
  async pickTomorrow() {
    const at = Math.floor(Date.now() / 1000) * 1000 + 86_400_000;
    const local = new Date(at + ZONE_OFFSET_MS).toISOString().slice(0, 19);
    await tab.shows("dialog [name=at]");
    await tab.page.$eval("dialog [name=at]", (field, value) => (field.value = value), local);
    return at;
  },
});

const assertDue = ({ delayed_until }, at) => assert(Math.abs(Date.parse(delayed_until) - at) < 60_000, delayed_until);

inEachBrowser("on call", 1, (stage) => {
  test("every state is listed, a lease names its holder, and the filters add up and survive a reload", async () => {
    const { cluster, tab, open, lease, search, lists } = on(stage);
    await open("states", { body: "held", key: "a/1" }, { body: "behind", key: "a/1", headers: { "r=": "eu" } });
    const key = await cluster.createKey("billing", { scope: "pop", name: "states" });
    await lease("states", { key, headers: { "user-agent": "<b>charger</b>" } });
    const messages = [{ body: "later", delay: "1h" }, { body: "ready", headers: { "r=": "eu", blank: "" } }];
    await cluster.api("POST", "queues/states/messages", { messages });
    await lists("held", "behind", "later", "ready");
    for (const text of [/^held.*leased to <b>charger<\/b>, \d.* ago/, /^behind.*its key/, /^later.*delayed until/]) {
      await tab.shows("summary", text);
    }
    await tab.click("summary", "held");
    await tab.shows(".message dl", /charger.*127\.0\.0\.1:\d+.*billing \(\w+\)Leased since.*GMT\+5:30Lease ends/);
    await tab.capture("states");

    for (const [state, body] of [["leased", "held"], ["delayed", "later"], ["behind-key", "behind"]]) {
      await tab.page.select("#by-filter select", state);
      await search({});
      await lists(body);
    }
    await tab.press("Clear");
    await lists("held", "behind", "later", "ready");
    await tab.press("Add a header");
    await search({ header_name: "r=", header_value: "eu" });
    await lists("behind", "ready");
    await search({ key: "a/1", newer_than: "1h" });
    await lists("behind");
    await tab.page.reload();
    await lists("behind");
    await tab.shows(".selection", "with the key “a/1”, with the header “r=: eu”, newer than 1h");
    await search({ older_than: "30m" });
    await tab.shows("#messages .empty", "No message passes this filter");
    await search({ older_than: "soon" });
    await tab.shows("#messages .notice", /older_than.*not a duration/);
    await search({ older_than: "", key: "", header_name: "blank", header_value: "" });
    await lists("ready");
    const { ready, leased } = await cluster.queue("states");
    assert.deepEqual([ready, leased], [2, 1]);
  });

  test("the pages have each message once, and a page that the node cuts short is filled", async () => {
    const { tab, open, lists } = on(stage);
    const bodies = Array.from({ length: 45 }, (_, index) => `order ${index}`);
    await open("paged", ...bodies.map((body) => ({ body, key: body })));
    const pages = [];
    for (const summary of ["Page 1: 20", "Page 2: 20", "Page 3: 5"]) {
      await tab.shows("#messages .footer", `${summary} shown of 45`);
      pages.push(await tab.texts("summary .body"));
      await tab.press("Next");
    }
    assert.deepEqual(pages.flat().sort(), bodies.toSorted());
    await tab.press("Previous");
    await tab.page.reload();
    await lists(...pages[1]);

    // As when the node's time for a page runs out.
    await tab.page.evaluate(() => {
      const send = fetch;
      window.fetch = (url, options) =>
        send(url, url.endsWith("/search") ? { ...options, body: options.body.replace(/:\d+}/, ":7}") } : options);
    });
    await tab.page.select("[aria-label='How many']", "100");
    await lists(...bodies);
    await tab.shows("#messages .footer", /^45 shown of 45 in the queue, as of/);
    await tab.page.reload();
  });

  test("a message is found by either of its ids, and deleted", async () => {
    const { cluster, tab, open, find, lists } = on(stage);
    const [first, second] = await open("reminders", { body: "first", delay: "1h" }, { body: "second" });
    await find(` ${first} `);
    await lists("first");
    await tab.shows(".message dl", /Due.*GMT/);
    const [shard, entry, offset] = second.split("-").map((part) => BigInt(part).toString(16).padStart(15, "0"));
    await find(`0badcafe-${shard.slice(-4)}-4${offset.slice(-3)}-8${entry.slice(0, 3)}-${entry.slice(3)}`);
    await lists("second");
    await tab.act("Delete message");
    await tab.succeeds(`Deleted message ${second}.`);
    await tab.shows("#messages .empty", "No such message");
    await find("<b>nonsense</b>");
    await tab.shows("#messages .notice", /<b>nonsense<\/b>.*not a message's id/);
    const { ready, delayed } = await cluster.queue("reminders");
    assert.deepEqual([ready, delayed], [0, 1]);
  });

  test("a lease is released, and a delete that an ack has beaten is not done", async () => {
    const { cluster, tab, open, lease } = on(stage);
    const [id] = await open("stuck", { body: "job" });
    const ack = async ({ receipt }) =>
      (await cluster.request("POST", "/v1/queues/stuck/ack", { body: { receipts: [receipt] } })).status;
    const first = await lease("stuck");
    await tab.shows("summary", "leased to");
    await tab.click("summary", "job");
    await tab.act("Release");
    await tab.succeeds(`Released message ${id}.`);
    await tab.counts(".standing", 0);
    assert.equal(await ack(first), 409);

    const second = await lease("stuck");
    await tab.press("Delete message…");
    assert.equal(await ack(second), 200);
    await tab.confirm();
    await tab.reports("bad", /Not done.*has no message/);
  });

  test("a message is pushed and rescheduled at a time in the browser's zone, after a delay, or for now", async () => {
    const { tab, open, stored, pickTomorrow, cluster } = on(stage);
    await open("timed");
    await tab.press("Push…");
    await tab.fill({ body: "remind", delay: "1h" });
    const pushedFor = await pickTomorrow();
    await tab.confirm();
    await tab.shows("dialog .bad", /Not done.*both/);
    await tab.fill({ delay: "" });
    await tab.confirm();
    await tab.succeeds(/confirmed message.*is due at.*GMT\+5:30/);
    assertDue((await stored("timed"))[0], pushedFor);

    await tab.click("summary", "remind");
    await tab.act("Reschedule", { delay: "2h" });
    await tab.succeeds("is due in 2h");
    assertDue((await stored("timed"))[0], Date.now() + 7_200_000);
    await tab.press("Reschedule…");
    const rescheduledFor = await pickTomorrow();
    await tab.capture("reschedule");
    await tab.confirm();
    await tab.succeeds("is due at");
    assertDue((await stored("timed"))[0], rescheduledFor);
    await tab.act("Reschedule");
    await tab.succeeds("is due now");
    await cluster.holds("timed", 1);
  });

  test("a dead letter's body is corrected, as text or in Base64, and goes back with its id", async () => {
    const { cluster, tab, stored, lease } = on(stage);
    await cluster.createDeadLetterQueue("typos-dead", "typos");
    await cluster.fail("typos", { body: "a\r\nb" }, "bad JSON");
    await tab.go("/dead-letters/typos-dead");
    await tab.click("summary", "a");
    const [{ id }] = await stored("typos-dead");
    await tab.act("Correct");
    await tab.reports("warn", "nothing was saved");
    await tab.press("Correct…");
    await tab.shows("dialog");
    assert.equal(await tab.page.$eval("dialog textarea", (field) => field.value), btoa("a\r\nb"));
    await tab.fill({ body: "/wA=" });
    await tab.confirm();
    await tab.shows("summary", "binary2 B");
    await tab.press("Correct…");
    await tab.click("[name=is_base64]");
    await tab.fill({ body: "<b>fixed</b>\n" });
    await tab.confirm();
    await tab.shows(".message pre", "<b>fixed</b>");
    await tab.press("Redrive…");
    await tab.confirmCount("1 dead letter would be sent back.");
    await tab.succeeds("typos-dead is empty");
    const back = await lease("typos");
    assert.deepEqual([back.id, back.body], [id, "<b>fixed</b>\n"]);
  });

  test("errors are counted over all letters, and a click selects one's letters for a redrive", async () => {
    const { cluster, tab, search, lists, stored } = on(stage);
    await cluster.createDeadLetterQueue("failed", "cards", "mails");
    for (let count = 0; count < 22; count++) await cluster.fail("cards", { body: "card" }, TRACEBACK);
    await cluster.fail("mails", { body: "mail" }, TRACEBACK);
    await cluster.fail("mails", { body: "slow" }, "timeout");
    await cluster.fail("mails", { body: "slower" }, "GET /a: Timeout");
    await cluster.api("POST", "queues/failed/messages", { body: "plain" });
    await tab.go("/dead-letters?prefix=failed");
    await tab.shows("#errors tbody tr:first-child", /^ValueError: card declinedcardsmails23/);
    await tab.shows("#errors", /3 errors.*1 other message is in no group/);

    await tab.click("#errors button", "timeout");
    await lists("slow");
    await tab.capture("errors");
    await search({ error: "get /A" });
    await lists("slower");
    assert.match(await tab.page.evaluate(() => location.hash), /queue=failed/);

    await tab.click("#errors button", "ValueError");
    await tab.shows("#messages .footer", "20 shown of 26");
    await search({ newer_than: "1h" });
    await tab.shows(".selection", /card declined.*newer than 1h/);
    await tab.page.setViewport(NARROW);
    await tab.capture("narrow-errors");
    await tab.page.setViewport(WIDE);
    await tab.press("Redrive…");
    await tab.shows("dialog .preview", "23 dead letters would be sent back.");
    await tab.capture("count");
    assert.equal((await cluster.queue("failed")).ready, 26);
    await tab.confirm();
    await tab.succeeds("23 dead letters were sent back. failed still holds 3 messages.");
    await tab.counts("#errors tbody tr", 2);
    assert.deepEqual([(await stored("cards")).length, (await stored("mails")).length], [22, 1]);
  });

  test("ticked messages are moved, and a changed field is counted again", async () => {
    const { cluster, tab, open, lists, stored } = on(stage);
    await cluster.api("PUT", "queues/parked");
    const ids = await open("inbox", { body: "a" }, { body: "b" }, { body: "c" });
    for (const id of ids.slice(1)) await tab.click(`[aria-label='Select ${id}']`);
    await tab.shows(".selection", "2 chosen messages");
    await tab.act("Move", { to: "nowhere" });
    await tab.shows("dialog .bad", /Not done.*nowhere/);
    await tab.fill({ to: "parked", limit: "1" });
    await tab.press("Count");
    await tab.shows("dialog .preview", "1 message would be moved to parked.");
    await tab.fill({ limit: "" });
    await tab.counts("dialog .preview", 0);
    await tab.click("button", "Count", 2);
    await tab.confirmCount("2 messages would be moved to parked.");
    await tab.succeeds("2 messages were moved to parked.");
    await lists("a");
    assert.deepEqual((await stored("parked")).map(({ id }) => id).sort(), ids.slice(1).sort());
  });

  test("a selection is deleted up to its count, and spares leased messages unless it asks for them", async () => {
    const { cluster, tab, open, lease, search, lists } = on(stage);
    const spam = { body: "spam", key: "bot" };
    await open("junk", { ...spam, body: "held" }, spam, spam);
    await lease("junk");
    await cluster.api("POST", "queues/junk/messages", { body: "kept" });
    await lists("held", "spam", "spam", "kept");
    assert.deepEqual(await tab.texts(".selection button"), ["Redrive…", "Move…"]);
    await search({ key: "bot" });
    await tab.press("Delete these…");
    await tab.shows("dialog .preview", "2 messages would be deleted. 1 would be skipped.");
    await tab.press("Cancel");
    await tab.press("Delete these…");
    await tab.shows("dialog .preview");
    await cluster.api("POST", "queues/junk/messages", { ...spam, body: "late" });
    await tab.confirm();
    await tab.reports("warn", "2 messages were deleted. 1 was skipped. junk still holds 3 messages.");
    await lists("held", "late");

    await tab.page.select("#by-filter select", "leased");
    await search({});
    await lists("held");
    await tab.press("Delete these…");
    await tab.confirmCount("1 message would be deleted.");
    await tab.succeeds("1 message was deleted.");
    await tab.press("Clear");
    await lists("kept", "late");
  });
});
