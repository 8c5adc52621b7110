/** @import { Crossing, Crossings } from "./types.js" */
import { byId, el } from "./dom.js";

const MOST_EVENTS = 100;
/** Reasons that say no more than their events do. */
const PLAIN_REASONS = ["moved", "stayed", "no_report", "resumed"];
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** Adds the events of some changes to the top of the event list. @param {Crossings[]} changes */
export function listEvents(changes) {
  const list = byId("events");
  const crossings = changes.flatMap(({ id, fences }) => fences?.map((crossing) => ({ id, ...crossing })) ?? []);
  for (const crossing of crossings.slice(-MOST_EVENTS)) list.prepend(row(crossing));
  trim(list);
}

/** @param {Crossing & {id: string}} crossing */
function row({ id, watch, event, reason, other }) {
  const word = reason === "resumed" ? reason : event;
  const who = other === undefined ? id : `${id} ↔ ${other}`;
  const where = PLAIN_REASONS.includes(reason) ? watch : `${watch} · ${reason}`;
  const text = el("div", "", el("b", "", who), el("small", "", where));
  text.title = `${who}\n${where}`;
  return el("li", "", el("span", `badge ${word}`, word), text, el("time", "", clock.format()));
}

/** Marks the place in the event list where the feed stopped. */
export function listGap() {
  const list = byId("events");
  if (list.firstElementChild?.classList.contains("gap")) return;
  const text = el("div", "", el("b", "", "The feed stopped"), el("small", "", "Crossings may be missing"));
  list.prepend(el("li", "gap", el("span", "badge dirty", "gap"), text, el("time", "", clock.format())));
  trim(list);
}

/** @param {HTMLElement} list */
function trim(list) {
  while (list.children.length > MOST_EVENTS) list.lastChild?.remove();
}
