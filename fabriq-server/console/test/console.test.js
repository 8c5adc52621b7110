// The console on a healthy cluster. Each test goes on from the one before.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";
import { Cluster, eventually } from "./cluster.js";
import { launch, NARROW, Tab, WIDE } from "./tab.js";

const markup = (where) => `<img class="injected" src="x" onerror="throw 1"><b class="injected">${where}</b>`;
const LONG_NAME = "long".repeat(32);

let browser, cluster, tab;
const names = (of = tab) => of.page.locator("tbody td:first-child a").allTextContents();

before(async () => {
  cluster = await Cluster.start(1);
  browser = await launch();
  tab = await Tab.open(browser, cluster.origin);
});

after(() => Promise.all([browser?.close(), cluster?.remove()]));

test("a malformed and a wrong key are refused, and a typed key or a pasted URL signs in", async () => {
  await tab.go("/cluster");
  for (const [typed, selector, text] of [
    ["nonsense", "#gate-error", "KEY:SECRET"],
    [`${cluster.key}0`, "#gate-error", "not accepted"],
    [cluster.key, "#hops", "No pops yet"],
    [cluster.info.url, "#hops", "No pops yet"],
  ]) {
    await tab.page.fill("#gate-key", typed);
    await tab.page.keyboard.press("Enter");
    await tab.shows(selector, text);
    if (selector === "#hops") await tab.press("Sign out");
    else await tab.capture("sign-in");
  }
  assert.equal(await tab.page.evaluate(() => sessionStorage.length), 0);
});

test("the link that `fabriq dev` prints signs in, for this tab only, and leaves no key in the address", async () => {
  await tab.page.goto("about:blank");
  await tab.page.goto(cluster.link);
  await tab.shows(".empty", "No queues yet");
  assert.equal(tab.page.url(), `${cluster.origin}/console/`);
  await tab.page.reload();
  await tab.shows(".empty", "No queues yet");
  await tab.shows("#health", "1 node healthy");
  assert.deepEqual(await tab.page.context().storageState(), { cookies: [], origins: [] });
  await tab.capture("empty");
  await tab.go("/dead-letters");
  await tab.shows(".empty", "No dead-letter queues");
  await tab.capture("empty-dead-letters");
  await tab.go("/queues/missing");
  await tab.shows("main .notice", "missing");
  await tab.capture("missing-queue");
});

test("the list shows depth, age and rates as they change", async () => {
  await tab.go("/queues");
  await cluster.api("PUT", "queues/orders-dead");
  await cluster.api("PUT", "queues/orders", { max_attempts: 1, dead_letter: "orders-dead" });
  await cluster.api("PUT", "queues/emails");
  await cluster.api("POST", "queues/emails/messages", { messages: Array(7).fill({ body: "welcome" }) });
  const cells = async (name) => (await tab.page.locator(`tr:has(a:text-is("${name}")) td`).allTextContents());
  await eventually("a depth and an age", async () => /^emails,7,,0,0,\d+m?s?\b/.test(await cells("emails")));
  await eventually("rates", async () => {
    await cluster.api("POST", "queues/orders/messages", { body: "paid" });
    const { messages } = await cluster.api("POST", "queues/orders/pop", { wait: "60s", lease: "10m" });
    await cluster.api("POST", "queues/orders/ack", { receipts: [messages[0].receipt] });
    const [pushed, acked] = (await cells("orders")).slice(6, 8).map(Number);
    return pushed > 0 && acked > 0;
  });
  assert.match(await tab.page.getAttribute(".chart .ready .line", "d"), /^M[\d.,]+L[\d.,]+/);
  await tab.capture("queues");
  await tab.go("/cluster");
  await tab.shows("#hops", /0 hops.*100\.0%/);
});

test("a queue's page shows its settings and messages, takes none, and pauses it", async () => {
  const headers = { text: "plain", bytes: { base64: "/wCAAQ==" }, twice: { base64: ["YQ==", "Yg=="] } };
  const odd = [{ body_base64: "/wAB", headers }, { body: "" }, { body: `${"x".repeat(500_000)}end` }];
  await cluster.api("POST", "queues/emails/messages", { messages: odd });
  await tab.go("/queues/emails");
  await tab.shows(".facts", /Lease\s*30s/);
  await tab.shows(".facts", /Back-off\s*one retry at once, then 1s, up to 5m/);
  await tab.shows("#messages", "10 shown");
  await tab.find("summary", "not UTF-8").click();
  await tab.shows(".message pre", "/wAB");
  const lines = ["text: plain", "bytes, in Base64: /wCAAQ==", "twice, in Base64: YQ==", "twice, in Base64: Yg=="];
  for (const line of lines) await tab.shows(".message pre", line);
  await tab.capture("queue");
  await tab.find("summary", "xxx").click();
  await tab.press("Show all 500,003 characters");
  await tab.shows(".message pre", "xend");
  await tab.press("Pause deliveries");
  await tab.shows(".badge", "paused");
  const { ready, settings } = await cluster.api("GET", "queues/emails");
  assert.deepEqual([ready, settings.paused], [10, true]);
});

test("markup stays text in bodies, keys, tenants, headers, errors and the filter", async () => {
  const [body, key, tenant] = ["body", "key", "tenant"].map(markup);
  await cluster.fail("orders", { body, key, tenant, headers: { [markup("name")]: markup("value") } }, markup("error"));
  await cluster.holds("orders-dead", 1);
  await tab.go("/queues");
  await tab.page.fill("#filter", markup("filter"));
  await tab.shows(".empty", markup("filter"));
  await tab.page.fill("#filter", "");
  await tab.shows("td", "orders");
  await tab.go("/dead-letters");
  await tab.find("summary", "<img").click();
  for (const where of ["body", "key", "tenant", "name", "value", "error"]) await tab.shows("dd", markup(where));
  await tab.shows("td", markup("error"));
  assert.equal(await tab.page.locator(".injected").count(), 0);
  await tab.capture("markup");
});

test("a limited key is told what it may not do, and a revoked one is signed out", async () => {
  const key = await cluster.createKey("support", { scope: "pop", prefix: "orders" }, { scope: "push", name: "emails" });
  await cluster.api("PUT", `queues/${LONG_NAME}`);
  const other = await Tab.open(browser, cluster.origin);
  await other.signIn(key);
  await other.shows(".summary", /3 queues.*pop on orders\*/);
  assert.deepEqual((await names(other)).sort(), ["emails", "orders", "orders-dead"]);
  await other.go("/queues/emails");
  await other.shows("#messages", /Not allowed.*push on emails\./);
  await other.capture("limited-key");
  await other.go("/dead-letters");
  await other.press("Redrive…");
  await other.press("Redrive");
  await other.shows("#messages", "Not allowed");
  await cluster.api("DELETE", `keys/${key.split(":")[0]}`);
  await other.shows("#gate-error", "revoked");
  assert.equal(await other.page.evaluate(() => sessionStorage.length + document.querySelector("main").innerText), "0");
  await other.capture("revoked");
  await other.page.close();
});

test("every page fits a narrow window", async () => {
  await tab.page.setViewportSize(NARROW);
  for (const [name, fragment, selector] of [
    ["queues", "/queues", "tbody"], ["queue", `/queues/${LONG_NAME}`, "#messages .empty"],
    ["dead-letters", "/dead-letters", "summary"], ["cluster", "/cluster", ".ring"],
  ]) {
    await tab.go(fragment);
    await tab.shows(selector);
    await tab.capture(`narrow-${name}`);
  }
  await tab.page.setViewportSize(WIDE);
});

test("dead letters show their errors, and go back on a redrive that is confirmed", async () => {
  for (const [order, error] of ["card declined", "card declined", "no such address"].entries()) {
    await cluster.fail("orders", { body: JSON.stringify({ order }) }, error);
  }
  await cluster.holds("orders-dead", 4);
  await tab.go("/dead-letters");
  await tab.shows("#messages tbody tr:first-child", /card declined.*orders.*2/);
  await tab.capture("dead-letters");
  await tab.press("Redrive…");
  await tab.capture("redrive");
  await tab.press("Cancel");
  await tab.press("Redrive…");
  await tab.press("Redrive");
  await tab.shows("#messages", /Sent 4 dead letters back.*No ready messages/);
  await tab.shows("tbody tr", /^orders-deadorders0/);
  await cluster.holds("orders", 4);
});

test("a page of another origin can neither drive the API nor frame the console", async (t) => {
  const server = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>elsewhere"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const page = await browser.newPage();
  t.after(() => page.close().then(() => server.close()));
  const purge = `${cluster.origin}/v1/queues/orders/purge`;
  const purgeWithKey = () => page.evaluate(([url, key]) => {
    const request = fetch(url, { method: "POST", headers: { authorization: `Bearer ${key}` } });
    return request.then((response) => response.status, () => "blocked");
  }, [purge, cluster.key]);
  await page.goto(cluster.link);
  await page.waitForSelector("tbody");

  for (const host of ["127.0.0.1", "localhost"]) {
    await page.goto(`http://${host}:${server.address().port}/`);
    assert.equal(await purgeWithKey(), "blocked");
    await page.evaluate((src) => new Promise((onload) => {
      document.body.append(Object.assign(document.createElement("iframe"), { src, onload }));
    }), cluster.link);
    assert.equal(await page.frameLocator("iframe").locator("#shell").count(), 0);
    await page.setContent(`<form method="post" action="${purge}"><button>Purge</button></form>`);
    const [response] = await Promise.all([page.waitForResponse(purge), page.waitForURL(purge), page.click("button")]);
    assert.equal(response.status(), 401);
  }
  assert.equal((await cluster.api("GET", "queues/orders")).ready, 4);
  await page.goto(cluster.link);
  assert.equal(await purgeWithKey(), 204);
});

test("many queues come in pages and can be filtered, by keyboard alone", async () => {
  const many = Array.from({ length: 60 }, (_, index) => `many-${String(index).padStart(2, "0")}`);
  await Promise.all(many.map((name) => cluster.api("PUT", `queues/${name}`)));
  const { keyboard } = tab.page;
  await tab.go("/queues");
  await tab.shows(".summary", /Page 1.*50 queues/);
  await tab.capture("many");
  const first = await names();
  await tab.find("button", "Next").press("Enter");
  await tab.shows(".summary", /Page 2.*14 queues/);
  assert.equal(new Set([...first, ...await names()]).size, 64);
  await keyboard.press("Shift+Tab");
  await keyboard.press("Enter");
  await tab.shows(".summary", "Page 1");

  await keyboard.type("/many-42");
  await tab.shows(".summary", /^1 queue$/);
  await keyboard.press("Tab");
  await cluster.api("POST", "queues/many-42/messages", { body: "hello" });
  await tab.shows("td:nth-child(2)", "1");
  await keyboard.press("Enter");
  await tab.shows("summary", "hello");
  await eventually("the message to get the focus", async () => {
    await keyboard.press("Tab");
    return tab.page.locator("summary:focus").count();
  });
  await keyboard.press("Enter");
  await tab.shows(".message pre", "hello");
  await tab.page.goBack();
  await tab.shows(".summary", /^1 queue$/);
  assert.deepEqual(tab.problems, []);
});
