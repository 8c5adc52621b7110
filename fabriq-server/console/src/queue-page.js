// One queue: its charts, messages, totals and settings.

import { call, explain, queuePath, read } from "./api.js";
import { queueCharts } from "./chart.js";
import { el, patch } from "./dom.js";
import { bytes, whole } from "./format.js";
import { record, samplesOf } from "./history.js";
import { messagePanel } from "./messages.js";
import { Live } from "./poll.js";
import { badge, button, facts, heading, queueLink } from "./widgets.js";

/** @import {Queue, Settings} from "./types.js" */

/** @param {Queue} queue */
const totalsOf = (queue) => facts([
  ["Pushed", whole(queue.pushed)],
  ["Acked", whole(queue.acked)],
  ["Dead-lettered", whole(queue.dead_lettered)],
  ["Expired", whole(queue.expired)],
  ["Now behind a key", whole(queue.behind_key)],
  ["Size now", bytes(queue.bytes)],
]);

/** @param {Settings} settings */
function backoffOf({ backoff, max_backoff, retry_at_once }) {
  if (backoff === "0s") return "none";
  return `${retry_at_once ? "one retry at once, then " : ""}${backoff}, up to ${max_backoff}`;
}

/** @param {Settings} settings */
const settingsOf = (settings) => facts([
  ["Lease", settings.lease],
  ["Max attempts", settings.max_attempts ? whole(settings.max_attempts) : "no limit"],
  ["Dead-letter queue", settings.dead_letter ? queueLink(settings.dead_letter) : "none"],
  ["Back-off", backoffOf(settings)],
  ["Delay", settings.delay === "0s" ? "none" : settings.delay],
  ["Retention", settings.retention ?? "for ever"],
  ["What expires", settings.retention && (settings.dead_letter_expired ? "is dead-lettered" : "is dropped")],
  ["Max messages", settings.max_messages ? whole(settings.max_messages) : "no limit"],
  ["Max size", settings.max_bytes ? bytes(settings.max_bytes) : "no limit"],
  ["Dedup window", settings.dedup_window],
]);

/** @param {string} name @param {AbortSignal} signal */
export function queuePage(name, signal) {
  const [charts, side, state] = [queueCharts(), el("div", "stack"), el("span", "summary")];
  const refusal = el("p", { class: "notice bad", role: "alert" });
  const live = new Live(charts.element, el("div", "split", messagePanel(name, signal), side));
  let paused = false;

  /** @param {boolean} now */
  function showPaused(now) {
    paused = now;
    patch(state, paused && badge("warn", "paused"));
    patch(toggle, paused ? "Resume deliveries" : "Pause deliveries");
    toggle.hidden = false;
  }

  const toggle = button("", async () => {
    const body = { paused: !paused };
    patch(refusal);
    await call("PATCH", queuePath(name), { body })
      .then(() => showPaused(body.paused), (error) => patch(refusal, explain(error)));
  });
  toggle.hidden = true;

  live.follow(signal, async () => {
    /** @type {Queue} */
    const queue = await read(queuePath(name), signal);
    record([queue]);
    charts.show(samplesOf(name));
    showPaused(queue.settings.paused);
    patch(side,
      el("section", "card", heading("Totals"), totalsOf(queue)),
      el("section", "card", heading("Settings"), settingsOf(queue.settings)));
  });
  return [el("div", "heading", el("h1", "name", name), state, toggle), refusal, live.element];
}
