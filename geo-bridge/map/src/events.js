/** @import { Change } from "./types.js" */
import { byId, el } from "./dom.js";

const MOST_EVENTS = 100;
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** Adds the fence crossings of some changes to the top of the event list. @param {Change[]} changes */
export function listEvents(changes) {
  const list = byId("events");
  const crossings = changes.flatMap(({ id, fences }) => fences?.map((crossing) => ({ id, ...crossing })) ?? []);
  for (const { id, watch, event, reason } of crossings.slice(-MOST_EVENTS)) {
    const text = el("div", "", el("b", "", id), el("small", "", reason === "moved" ? watch : `${watch} · ${reason}`));
    list.prepend(el("li", "", el("span", `badge ${event}`, event), text, el("time", "", clock.format())));
  }
  trim(list);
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
