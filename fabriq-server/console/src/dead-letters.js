// The queues that others name as their dead-letter queue, with the letters of one of them.

import { listQueues } from "./api.js";
import { el, patch } from "./dom.js";
import { oldest, whole } from "./format.js";
import { messagePanel } from "./messages.js";
import { Live } from "./poll.js";
import { empty, prefixField, queueLink, table } from "./widgets.js";

/** @import {Queue} from "./types.js" */
/** @typedef {{name: string, queue: Queue | undefined, sources: string[]}} DeadLetterQueue */

/** Only a queue's settings name its dead-letter queue, so finding them means reading every queue. */
const SEARCHED_MAX = 1000;
const EVERY_MS = 10_000;
const SOURCES_SHOWN = 3;
/** @type {[string, string][]} */
const COLUMNS = [["Dead-letter queue", ""], ["Takes from", "medium"], ["Letters", "number"], ["Oldest", "number"]];

/** The fullest first. @param {Queue[]} queues */
function deadLetterQueues(queues) {
  const byName = new Map(queues.map((queue) => [queue.name, queue]));
  /** @type {Map<string, DeadLetterQueue>} */
  const found = new Map();
  for (const { name: source, settings: { dead_letter: name } } of queues) {
    if (name) found.set(name, { name, queue: byName.get(name), sources: [...found.get(name)?.sources ?? [], source] });
  }
  return [...found.values()].sort((a, b) => (b.queue?.ready ?? 0) - (a.queue?.ready ?? 0));
}

/** @param {DeadLetterQueue} found @param {string | undefined} open */
function row({ name, queue, sources }, open) {
  const link = queueLink(name, "dead-letters");
  link.ariaCurrent = name === open ? "true" : null;
  const more = sources.length > SOURCES_SHOWN && `and ${whole(sources.length - SOURCES_SHOWN)} more`;
  return [
    link,
    el("div", "tagged", ...sources.slice(0, SOURCES_SHOWN).map((source) => queueLink(source)), more),
    queue ? whole(queue.ready) : "unknown",
    queue ? oldest(queue) : "–",
  ];
}

const nothing = () => empty("No dead-letter queues found",
  el("p", "", "Give a queue one, and the messages that keep failing will wait there with their errors."),
  el("pre", "", "fabriq queue create orders-dead\nfabriq queue set orders --max-attempts 5 --dead-letter orders-dead"));

/** @param {string | undefined} chosen By default, the fullest. @param {AbortSignal} signal */
export function deadLetters(chosen, signal) {
  const [list, letters, summary] = [el("div", "card scrolls short"), el("div", "stack"), el("p", "muted summary")];
  const live = new Live(list, letters);
  /** @type {string | undefined} */
  let open;
  let reading = new AbortController();
  const filter = prefixField("", search);

  /** @param {string} name */
  const panel = (name) =>
    messagePanel(name, signal, { title: `Messages in ${name}`, onRedriven: () => search(filter.value.trim()) });

  /** @param {string} prefix */
  function search(prefix) {
    reading.abort();
    reading = new AbortController();
    const either = AbortSignal.any([signal, reading.signal]);
    live.follow(either, async () => {
      const { queues, next } = await listQueues({ prefix, cursor: "", limit: SEARCHED_MAX }, either);
      const found = deadLetterQueues(queues);
      const wanted = chosen ?? (found.find(({ name }) => name === open) ?? found.at(0))?.name;
      if (!wanted) patch(letters);
      else if (wanted !== open) letters.replaceChildren(panel(wanted));
      open = wanted;
      patch(list, found.length ? table(COLUMNS, found.map((each) => row(each, open))) : nothing());
      patch(summary, next && `Only the first ${whole(queues.length)} queues were searched. Filter to reach the rest.`);
    }, EVERY_MS);
  }

  search("");
  return [el("div", "heading", el("h1", "", "Dead letters"), summary, filter), live.element];
}
