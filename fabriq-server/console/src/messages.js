// A look into a queue's ready messages, and the redrive of those that are dead letters.

import { call, explain, queuePath, read } from "./api.js";
import { el, patch } from "./dom.js";
import { bytes, clock, plural, span, whole } from "./format.js";
import { button, empty, facts, heading, queueLink, table } from "./widgets.js";

/** @import {HeaderValue, Message} from "./types.js" */

const COUNTS = ["20", "100", "1000"];
const PREVIEW_CHARACTERS = 200;
/** Laying out more than this at once makes a browser stall. */
const SHOWN_CHARACTERS = 20_000;
const ERRORS_SHOWN = 5;

/** @param {string} text */
const preview = (text) => (text.length > PREVIEW_CHARACTERS ? `${text.slice(0, PREVIEW_CHARACTERS)}…` : text);

/** @param {string} text */
function verbatim(text) {
  const block = el("pre", "", text.slice(0, SHOWN_CHARACTERS));
  const more = button(`Show all ${whole(text.length)} characters`, () => {
    patch(block, text);
    more.remove();
  });
  return el("div", "", block, text.length > SHOWN_CHARACTERS && more);
}

/** A name that is repeated gets a line for each value. @param {[string, HeaderValue]} header */
const linesOf = ([name, value]) => (typeof value === "string"
  ? [`${name}: ${value}`]
  : [value.base64].flat().map((encoded) => `${name}, in Base64: ${encoded}`));

/** @param {Message} message */
function inside({ id, body, body_base64, key, attempt, priority, headers, stored_at, tenant, origin }) {
  const headerLines = Object.entries(headers).flatMap(linesOf).join("\n");
  return facts([
    [body_base64 ? "Body, in Base64" : "Body", body ? verbatim(body_base64 ?? body) : "empty"],
    ["Error", origin?.error && verbatim(origin.error)],
    ["Came from", origin && el("span", "", queueLink(origin.queue), `, after ${plural(origin.attempts, "attempt")}`)],
    ["Headers", headerLines && verbatim(headerLines)],
    ["Key", key],
    ["Tenant", tenant],
    ["Priority", priority > 0 && String(priority)],
    ["Attempt", String(attempt)],
    ["Stored", stored_at],
    ["Id", id],
  ]);
}

/** @param {Message} message */
function entry(message) {
  const { body, body_base64, origin } = message;
  const size = body_base64 ? atob(body_base64).length : new TextEncoder().encode(body).length;
  const stand = body_base64 ? "not UTF-8" : !body && "empty";
  const details = el("details", "message", el("summary", "",
    el("span", stand ? "body muted" : "body", stand || preview(body)),
    el("span", "muted", bytes(size)),
    el("span", "muted number medium", `${span(Date.now() - Date.parse(message.stored_at))} old`),
    origin?.error && el("span", "error", preview(origin.error))));
  details.addEventListener("toggle", () => details.append(inside(message)), { once: true });
  return details;
}

/** The commonest errors among these messages, if any is a dead letter. @param {Message[]} messages */
function errors(messages) {
  /** @type {Map<string, {queue: string, error: string, count: number}>} */
  const causes = new Map();
  for (const { queue, error } of messages.flatMap(({ origin }) => origin ?? [])) {
    const id = `${queue} ${error}`;
    causes.set(id, { queue, error, count: (causes.get(id)?.count ?? 0) + 1 });
  }
  const rows = [...causes.values()].sort((a, b) => b.count - a.count).slice(0, ERRORS_SHOWN)
    .map(({ queue, error, count }) => [preview(error) || "no reason given", queueLink(queue), whole(count)]);
  return rows.length > 0 && table([["Commonest errors here", "error"], ["From", ""], ["Letters", "number"]], rows);
}

/** A button that asks before it redrives. @param {string} name @param {(outcome: string, tone: string) => void} tell */
function redriveControl(name, tell) {
  const start = button("Redrive…", () => dialog.showModal(), "primary");
  const cancel = button("Cancel", () => dialog.close());
  const confirm = button("Redrive", async () => {
    dialog.close();
    start.disabled = true;
    tell("Redriving…", "warn");
    await call("POST", `${queuePath(name)}/redrive`).then(
      ({ moved }) => tell(`Sent ${plural(moved, "dead letter")} back.`, "good"),
      (error) => tell(explain(error), "bad"));
    start.disabled = false;
  }, "primary");
  const dialog = el("dialog", { class: "card", "aria-label": "Redrive" },
    el("h2", "name", `Redrive ${name}?`),
    el("p", "", "Every ready dead letter, shown here or not, goes to the tail of the queue that it came from, ",
      "with its attempts reset. Those whose queue is gone stay."),
    el("div", "heading pager", cancel, confirm));
  return el("div", { hidden: "" }, start, dialog);
}

/**
 * Reads only when asked, so that a message stays still while it is studied.
 * @param {string} name @param {AbortSignal} signal
 */
export function messagePanel(name, signal, { title = "Messages", onRedriven = () => {} } = {}) {
  const [list, summary, outcome] = [el("div", ""), el("p", "muted summary"), el("p", { role: "status" })];
  const count = el("select", { "aria-label": "How many" }, ...COUNTS.map((n) => new Option(`First ${n}`, n)));
  const redrive = redriveControl(name, (text, tone) => {
    outcome.className = `notice ${tone}`;
    patch(outcome, text);
    if (tone !== "good") return;
    look();
    onRedriven();
  });
  let reading = new AbortController();

  async function look() {
    reading.abort();
    reading = new AbortController();
    const either = AbortSignal.any([signal, reading.signal]);
    patch(summary, "Reading…");
    try {
      /** @type {{messages: Message[]}} */
      const { messages } = await read(`${queuePath(name)}/messages?count=${count.value}`, either);
      redrive.hidden = !messages.some(({ origin }) => origin);
      patch(summary, `${whole(messages.length)} shown, as of ${clock(Date.now())}`);
      list.replaceChildren(messages.length
        ? el("div", "", errors(messages), ...messages.map(entry))
        : empty("No ready messages", el("p", "", "Leased and delayed messages are not shown.")));
    } catch (error) {
      if (either.aborted) return;
      patch(summary);
      list.replaceChildren(el("p", "notice warn", explain(error)));
    }
  }

  count.addEventListener("change", look);
  look();
  const top = heading(title, summary, count, button("Refresh", look), redrive);
  return el("section", { id: "messages", class: "card" }, top, outcome, list);
}
