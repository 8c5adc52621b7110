// A queue's webhook, and its secret.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { inEachBrowser } from "./browsers.js";
import { NARROW, WIDE } from "./tab.js";

/** Two receivers, of which the operator allows the first. */
async function prepare(stage) {
  const listen = async () => {
    const server = createServer((_, response) => response.end()).listen(0, "127.0.0.1").unref();
    await once(server, "listening");
    return `127.0.0.1:${server.address().port}`;
  };
  [stage.allowed, stage.other] = [await listen(), await listen()];
  return { FABRIQ_WEBHOOK_TO: stage.allowed };
}

inEachBrowser("webhooks", 1, (stage) => {
  test("a webhook is set, shown and removed, and a host that is not allowed is refused", async () => {
    const { cluster, tab, allowed, other } = stage;
    await cluster.api("PUT", "queues/orders");
    await tab.go("/queues/orders");
    await tab.shows(".facts", /Webhooknone/);
    assert(!(await tab.texts("button")).includes("Webhook secret…"));
    await tab.act("Change", { webhook: `http://${other}/orders` });
    await tab.shows("dialog .bad", `--webhook-to ${other}`);

    const webhook = `http://${allowed}/orders`;
    await tab.fill({ webhook });
    await tab.confirm();
    await tab.shows(".facts", webhook);
    assert.equal((await cluster.queue("orders")).settings.webhook, webhook);
    await tab.act("Change", { webhook: "" });
    await tab.shows(".facts", /Webhooknone/);
  });

  test("the secret is on the page only while an admin has revealed it", async () => {
    const { cluster, tab, allowed } = stage;
    await cluster.api("PUT", "queues/signed", { webhook: `http://${allowed}/${"long".repeat(50)}` });
    const { secret } = await cluster.api("GET", "queues/signed/webhook-secret");
    const isOnPage = async () => (await tab.page.content()).includes(secret);
    await tab.page.setViewport(NARROW);
    await tab.go("/queues/signed");
    await tab.press("Webhook secret…");
    await tab.shows("dialog");
    assert(!(await isOnPage()));
    await tab.confirm();
    await tab.shows("#secret", secret);
    await tab.capture("narrow-webhook-secret");
    await tab.reports("good", "this queue and this URL");
    assert(!(await isOnPage()));
    await tab.page.setViewport(WIDE);

    await tab.signIn(await cluster.createKey("worker", { scope: "pop", name: "signed" }));
    await tab.go("/queues/signed");
    await tab.act("Webhook secret");
    await tab.reports("bad", /Not allowed.*admin/);
  });
}, prepare);
