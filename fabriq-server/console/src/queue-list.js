// The first page: every queue that the key can see, a page at a time.

import { listQueues, rights, seesEverything } from "./api.js";
import { queueCharts, sparkline } from "./chart.js";
import { el, patch } from "./dom.js";
import { bytes, oldest, plural, rate, whole } from "./format.js";
import { record, samplesOf, together } from "./history.js";
import { Live } from "./poll.js";
import { badge, button, empty, prefixField, queueLink, table } from "./widgets.js";

/** @import {Queue} from "./types.js" */

const PAGE_SIZE = 50;
/** @type {[string, string][]} */
const COLUMNS = [
  ["Queue", ""], ["Ready", "number"], ["Depth", "wide"], ["Leased", "number medium"], ["Delayed", "number wide"],
  ["Oldest", "number"], ["Pushed/s", "number medium"], ["Acked/s", "number medium"], ["Rates", "wide"],
  ["Size", "number wide"],
];

/** Kept while another page is open, so that coming back finds the list as it was left. */
const place = { prefix: "", cursors: [""] };

export const rewind = () => Object.assign(place, { prefix: "", cursors: [""] });

/** @param {Queue} queue @param {Set<string | null>} deadLetterQueues */
function row(queue, deadLetterQueues) {
  const samples = samplesOf(queue.name);
  const count = (/** @type {number} */ value) => el("span", value ? "" : "muted", whole(value));
  const flow = (/** @type {number | undefined} */ value) => el("span", value ? "" : "muted", rate(value));
  return [
    el("div", "tagged", queueLink(queue.name),
      queue.settings.paused && badge("warn", "paused"),
      deadLetterQueues.has(queue.name) && queue.ready > 0 && badge("bad", "dead letters")),
    count(queue.ready), sparkline(samples, ["ready"]), count(queue.leased), count(queue.delayed),
    el("span", queue.ready ? "" : "muted", oldest(queue)),
    flow(samples.at(-1)?.pushed), flow(samples.at(-1)?.acked), sparkline(samples, ["acked", "pushed"]),
    el("span", "muted", bytes(queue.bytes)),
  ];
}

function nothing() {
  if (place.cursors.length > 1) return empty("No more queues");
  if (place.prefix) return empty(`No queue starts with “${place.prefix}”`);
  if (!seesEverything()) return empty("No queues that this key can see");
  return empty("No queues yet", el("p", "", "Make one, and it appears here."),
    el("pre", "", "fabriq queue create orders\nfabriq push orders paid packed shipped"));
}

/** @param {AbortSignal} signal */
export function queueList(signal) {
  const [charts, list, summary] = [queueCharts(), el("div", "card scrolls"), el("p", "muted summary")];
  let [next, reading] = ["", new AbortController()];
  const back = button("Previous", () => place.cursors.length > 1 && turnTo(place.cursors.slice(0, -1)));
  const forward = button("Next", () => next && turnTo([...place.cursors, next]));
  const pager = el("div", { class: "heading pager", hidden: "" }, back, forward);
  const live = new Live(charts.element, list, pager);

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const { prefix, cursors } = place;
    const { queues, next: more } = await listQueues({ prefix, cursor: cursors.at(-1) ?? "", limit: PAGE_SIZE }, signal);
    record(queues);
    next = more ?? "";
    pager.hidden = !next && cursors.length === 1;
    back.ariaDisabled = String(cursors.length === 1);
    forward.ariaDisabled = String(!next);
    charts.element.hidden = !queues.length;
    charts.show(together(queues));
    const deadLetterQueues = new Set(queues.map((queue) => queue.settings.dead_letter));
    patch(list, queues.length ? table(COLUMNS, queues.map((queue) => row(queue, deadLetterQueues))) : nothing());
    const count = plural(queues.length, "queue");
    patch(summary,
      queues.length > 0 && (pager.hidden ? count : `Page ${cursors.length}: the charts cover its ${count}`),
      !seesEverything() && el("small", "", rights()));
  }

  /** @param {string[]} cursors */
  function turnTo(cursors) {
    place.cursors = cursors;
    next = "";
    reading.abort();
    reading = new AbortController();
    const either = AbortSignal.any([signal, reading.signal]);
    live.follow(either, () => refresh(either));
  }

  const filter = prefixField(place.prefix, (prefix) => {
    place.prefix = prefix;
    turnTo([""]);
  });
  turnTo(place.cursors);
  return [el("div", "heading", el("h1", "", "Queues"), summary, filter), live.element];
}
