/** @import { Table } from "./api.js" */
/** @import { Points } from "./points.js" */
/** @import { Failure, FeedState } from "./types.js" */
import { byId, el, setText } from "./dom.js";
import { colourOf } from "./palette.js";

const REFRESH_MS = 400;
const RECOUNT_MS = 4000;
const MOST_KINDS = 6;
const FORBIDDEN = "This key may not read this table. Choose another, or sign in with a key that has pop on it.";
/** @type {Record<FeedState, [label: string, notice: string]>} */
const STATES = {
  connecting: ["Connecting", ""],
  live: ["Live", ""],
  offline: ["Reconnecting", "The connection is lost, so these positions may be old. Reconnecting…"],
  too_large: ["Paused", "Too many features in view. Zoom in to follow them."],
  invalid: ["Paused", "The bridge refused this view."],
  closed: ["Disconnected", ""],
};

/** @param {number} count */
const number = (count) => count.toLocaleString("en");

/** What the map says about itself: the connection, the count, the legend, and why it is empty. */
export class Status {
  /** @type {FeedState} */ #state = "connecting";
  /** The table's size, asked for only while nothing is in view. @type {number | null} */ #total = null;
  #countedAt = -Infinity;
  #detail = "";
  #legend = "";
  #table;
  #points;

  /** @param {Table} table @param {Points} points */
  constructor(table, points) {
    this.#table = table;
    this.#points = points;
    setInterval(() => document.hidden || this.#render(), REFRESH_MS);
  }

  /** @param {FeedState} state @param {Failure} [failure] */
  set(state, failure) {
    this.#state = state;
    this.#detail = state === "invalid" ? ` ${failure?.message}` : "";
    if (failure?.code === "forbidden") this.#detail = FORBIDDEN;
    byId("status").dataset.state = state;
    byId("map").classList.toggle("stale", state !== "live");
    setText("status", STATES[state][0]);
    this.#render();
  }

  #render() {
    const { count, dirty, kinds } = this.#points.tally();
    const live = this.#state === "live";
    setText("count", live ? `${number(count)} in view` : "");
    setText("notice", live ? this.#whyEmpty(count) : STATES[this.#state][1] + this.#detail);
    const commonest = [...kinds].sort((a, b) => b[1] - a[1]).slice(0, MOST_KINDS).sort();
    this.#showLegend(commonest, dirty);
  }

  /** @param {number} inView */
  #whyEmpty(inView) {
    if (inView) {
      [this.#total, this.#countedAt] = [null, -Infinity];
      return "";
    }
    if (performance.now() - this.#countedAt > RECOUNT_MS) {
      this.#countedAt = performance.now();
      this.#table.size().catch(() => null).then((total) => (this.#total = total));
    }
    if (this.#total === null) return "";
    if (this.#total === 0) return "This table is empty. Add a point, or write features through the API.";
    return `Nothing in view. The table has ${number(this.#total)} elsewhere.`;
  }

  /** @param {[string, number][]} kinds @param {number} dirty */
  #showLegend(kinds, dirty) {
    const legend = JSON.stringify([kinds, dirty]);
    if (legend === this.#legend) return;
    this.#legend = legend;
    /** @param {HTMLElement} swatch @param {string} name @param {number} count */
    const entry = (swatch, name, count) => el("li", "", swatch, el("span", "", name), el("small", "", number(count)));
    const entries = kinds.map(([kind, count]) => {
      const swatch = el("i", "");
      swatch.style.color = colourOf(kind);
      return entry(swatch, kind || "no kind", count);
    });
    if (dirty) entries.push(entry(el("i", "dirty"), "dirty", dirty));
    byId("legend").replaceChildren(...entries);
  }
}
