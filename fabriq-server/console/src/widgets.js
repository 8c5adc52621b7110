// Small pieces that several pages share.

import { el } from "./dom.js";

/** @import {Child} from "./dom.js" */

/** @param {string} name @param {string} [page] */
export const queueLink = (name, page = "queues") =>
  el("a", { class: "name", href: `#/${page}/${encodeURIComponent(name)}` }, name);

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
export const badge = (tone, text) => el("span", `badge ${tone}`, text);

/** @param {string} title @param {...Child} advice */
export const empty = (title, ...advice) => el("div", "empty", el("h3", "", title), ...advice);

/** @param {string} title @param {...Child} controls */
export const heading = (title, ...controls) => el("div", "heading", el("h2", "name", title), ...controls);

/** @param {string} label @param {() => unknown} action @param {string} [look] */
export function button(label, action, look = "") {
  const element = el("button", { class: look, type: "button" }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  el("dl", "facts", ...pairs.flatMap(([name, value]) => (value ? [el("dt", "", name), el("dd", "", value)] : [])));

/**
 * @param {[string, string][]} columns The title and class of each.
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = el("tr", "", ...columns.map(([title, look]) => el("th", { class: look, scope: "col" }, title)));
  const body = rows.map((cells) => el("tr", "", ...cells.map((cell, index) => el("td", columns[index][1], cell))));
  return el("table", "", el("thead", "", head), el("tbody", "", ...body));
}

const TYPING_PAUSE_MS = 200;

/** A field for the start of a name, which `/` focuses. @param {string} value @param {(prefix: string) => void} apply */
export function prefixField(value, apply) {
  const hint = "Names starting with…";
  const input = el("input", { id: "filter", type: "search", value, placeholder: hint, "aria-label": hint });
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && apply(input.value.trim()), TYPING_PAUSE_MS);
  });
  return input;
}
