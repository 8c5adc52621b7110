// Signing in, what a key may do, and the keys' page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { eventually } from "./cluster.js";

inEachBrowser("access", 1, (stage) => {
  test("a malformed and a wrong key are refused, and a typed key or a pasted URL signs in", async () => {
    const { cluster, tab } = stage;
    await tab.go("/cluster");
    for (const [typed, selector, text] of [
      ["nonsense", "#gate-status", "KEY:SECRET"],
      [`${cluster.key}0`, "#gate-status", "not accepted"],
      [cluster.key, "#hops", "No pops yet"],
      [cluster.info.url, "#hops", "No pops yet"],
    ]) {
      if ((await tab.texts("header")).length) await tab.press("Sign out");
      await tab.type("#gate-key", typed);
      assert.equal(await tab.page.evaluate(() => sessionStorage.length), 0);
      await tab.page.keyboard.press("Enter");
      await tab.shows(selector, text);
    }
  });

  test("the link that `fabriq dev` prints signs in, for this tab only, and leaves no key in the address", async () => {
    const { cluster, tab } = stage;
    await tab.press("Sign out");
    await tab.capture("sign-in");
    await tab.page.goto("about:blank");
    await tab.page.goto(cluster.link);
    await tab.shows(".empty", "No queues yet");
    const traces = await tab.page.evaluate(() => [location.href, localStorage.length, document.cookie]);
    assert.deepEqual(traces, [`${cluster.origin}/console/`, 0, ""]);
    await tab.page.reload();
    await tab.shows("#health", "1 node healthy");
  });

  test("a limited key is told what it may not do, and a revoked one is signed out", async () => {
    const { cluster, tab } = stage;
    for (const name of ["orders", "emails", "hidden"]) await cluster.api("PUT", `queues/${name}`);
    const key = await cluster.createKey("help", { scope: "pop", prefix: "orders" }, { scope: "push", name: "emails" });
    await tab.signIn(key);
    await tab.shows(".summary", /2 queues.*pop on orders\*/);
    await tab.go("/queues/emails");
    await tab.shows("#messages", /Not allowed.*push on emails\./);
    await tab.act("Purge");
    await tab.reports("bad", /Not done.*Not allowed/);
    await tab.go("/keys");
    await tab.shows("main .notice", "Not allowed");
    await cluster.api("DELETE", `keys/${key.split(":")[0]}`);
    await tab.shows("#gate-status", "revoked");
    assert.equal(await tab.page.evaluate(() => sessionStorage.length), 0);
    await tab.signIn(cluster.key);
  });

  test("a new key's secret is shown once, and its revocation names what went and what stands", async () => {
    const { cluster, tab } = stage;
    await tab.go("/keys");
    await tab.press("New key…");
    await tab.fill({ name: "deploy", names: "*" });
    await tab.page.select("dialog select", "admin");
    await tab.press("Add a right");
    await tab.counts("dialog .row", 2);
    await tab.fill({ names: "orders" });
    await tab.click("button", "Create", 2);
    await tab.shows("#secret");
    const [key] = await tab.texts("#secret");
    await tab.capture("secret");
    await tab.reports("good", "never shown again");
    await tab.shows("tbody tr", /deploy.*admin on every name, see on orders/);
    assert(!(await tab.page.content()).includes(key.split(":")[1]));
    assert.equal((await cluster.api("GET", "keys")).keys.filter(({ name }) => name === "deploy").length, 1);

    await cluster.request("POST", "/v1/keys", { key, body: { name: "made", rights: [{ scope: "see", name: "a" }] } });
    await cluster.request("PUT", "/v1/queues/linked", { key, body: { max_attempts: 1, dead_letter: "hidden" } });
    await tab.shows("tbody tr", "made");
    await tab.capture("keys");
    await tab.type("#filter", "deploy");
    await tab.counts("tbody tr", 1);
    await tab.act("Revoke");
    await tab.shows("dialog li", "Also revoked: made");
    await tab.shows("dialog li", "Still stands: hidden as the dead-letter queue of linked");
    await tab.reports("warn", "Revoked deploy");
    assert.equal((await cluster.request("GET", "/v1/key", { key })).status, 401);
  });

  test("a page of another origin can neither drive the API nor frame the console", async (t) => {
    const { cluster } = stage;
    const server = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>elsewhere"));
    await once(server.listen(0, "127.0.0.1"), "listening");
    const { page } = await stage.openTab();
    t.after(() => page.close().finally(() => server.close().closeAllConnections()));
    const purge = `${cluster.origin}/v1/queues/orders/purge`;
    const purgeWithKey = () => page.evaluate((url, key) => {
      const request = fetch(url, { method: "POST", headers: { authorization: `Bearer ${key}` } });
      return request.then((response) => response.status, () => "blocked");
    }, purge, cluster.key);
    assert.equal(await purgeWithKey(), 204);
    await cluster.api("POST", "queues/orders/messages", { body: "paid" });

    for (const host of ["127.0.0.1", "localhost"]) {
      await page.goto(`http://${host}:${server.address().port}/`);
      assert.equal(await purgeWithKey(), "blocked");
      const answers = [];
      page.on("response", (response) => answers.push(response));
      await page.evaluate((src) => new Promise((onload) => {
        document.body.append(Object.assign(document.createElement("iframe"), { src, onload }));
      }), cluster.link);
      await page.evaluate((action) => {
        document.body.appendChild(Object.assign(document.createElement("form"), { method: "post", action })).submit();
      }, purge);
      const posted = await eventually("the form's answer", () =>
        answers.find((answer) => answer.request().method() === "POST" && answer.request().isNavigationRequest()));
      assert.equal(posted.status(), 401);
      assert(!answers.some((answer) => answer.url().endsWith("/main.js")), "the console was framed");
    }
    assert.equal((await cluster.queue("orders")).ready, 1);
  });
});
