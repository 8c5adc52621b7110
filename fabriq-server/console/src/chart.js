// Line charts of a queue's samples.

import { el, patch, svg } from "./dom.js";
import { clock, rate, short, span, TIME_UNITS, whole } from "./format.js";
import { GAP_MS } from "./history.js";

/** @import {Sample} from "./history.js" */
/** @typedef {Exclude<keyof Sample, "at">} Measure */
/** @typedef {{from: number, to: number, top: number}} Scale */

const SPAN_MIN_MS = 20_000;
const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/** A round number that is at least `value`, and has a round half. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  const steps = power === 1 ? [2, 4, 6, 8] : [1, 1.2, 1.6, 2, 3, 4, 6, 8];
  return power * (steps.find((step) => step * power >= value) ?? 10);
}

/** @param {number} ms */
function roundUpTime(ms) {
  const [, unit] = TIME_UNITS.find(([, size]) => ms >= size) ?? ["s", 1000];
  return roundUp(ms / unit) * unit;
}

/** @param {Sample[]} samples @param {Measure[]} measures @returns {Scale} */
function scaleOf(samples, measures, round = roundUp) {
  const to = samples.at(-1)?.at ?? 0;
  const peak = Math.max(0, ...samples.flatMap((sample) => measures.map((measure) => sample[measure] ?? 0)));
  const first = samples.find((sample) => sample[measures[0]] !== undefined)?.at ?? to;
  return { from: Math.min(first, to - SPAN_MIN_MS), to, top: round(peak) };
}

/** @param {number} at @param {Scale} scale */
const across = (at, { from, to }) => (((at - from) / (to - from)) * 100).toFixed(2);

/** @param {Sample[]} samples @param {Measure} measure @param {Scale} scale */
function trace(samples, measure, scale) {
  /** @type {[string, string][][]} */
  const runs = [];
  let previous = -Infinity;
  for (const { at, [measure]: value } of samples) {
    if (value === undefined) continue;
    if (at - previous > GAP_MS) runs.push([]);
    runs.at(-1)?.push([across(at, scale), (100 - (value / scale.top) * 100).toFixed(2)]);
    previous = at;
  }
  const line = runs.map((run) => `M${run.join("L")}h0`).join("");
  const area = runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join("");
  return svg("g", { class: measure }, svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line }));
}

/** @param {Sample[]} samples @param {Measure[]} measures */
export function sparkline(samples, measures) {
  const scale = scaleOf(samples, measures);
  const traces = measures.map((measure) => trace(samples, measure, scale));
  return svg("svg", { ...BOX, class: "spark", "aria-hidden": "true" }, ...traces);
}

/**
 * A chart whose legend gives the latest values, or those under the pointer.
 * @param {string} title
 * @param {[Measure, string][]} series
 * @param {{value: (value: number) => string, axis?: (value: number) => string, round?: typeof roundUp}} formats
 */
function chart(title, series, { value, axis = short, round }) {
  const element = el("figure", "card chart");
  const measures = series.map(([measure]) => measure);
  /** @type {Sample[]} */
  let samples = [];
  /** From 0 at the left of the plot to 1 at its right. @type {number | undefined} */
  let pointer;

  function draw() {
    const scale = scaleOf(samples, measures, round);
    const target = scale.from + (pointer ?? 1) * (scale.to - scale.from);
    const shown = samples.toSorted((a, b) => Math.abs(a.at - target) - Math.abs(b.at - target)).at(0);
    const pointed = pointer === undefined ? undefined : shown;
    const legend = series.map(([measure, label]) => {
      const figure = shown?.[measure] === undefined ? "–" : value(shown[measure]);
      return el("div", measure, el("b", "", figure), el("span", "", label));
    });
    const plot = svg("svg", { ...BOX, role: "img", "aria-label": `${title}, lately` },
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
      ...measures.toReversed().map((measure) => trace(samples, measure, scale)),
      pointed && svg("path", { class: "cursor", d: `M${across(pointed.at, scale)},0V100` }));
    patch(element,
      el("figcaption", "", title, pointed && el("span", "", `at ${clock(pointed.at)}`)),
      el("div", "legend", ...legend),
      el("div", "levels", ...[scale.top, scale.top / 2, 0].map((level) => el("span", "", axis(level)))),
      plot,
      el("div", "times", el("span", "", clock(scale.from)), el("span", "", clock(scale.to))));
  }

  /** @param {PointerEvent} event */
  function point(event) {
    const box = element.querySelector("svg")?.getBoundingClientRect();
    pointer = box && event.type === "pointermove" ? (event.clientX - box.left) / box.width : undefined;
    draw();
  }
  element.addEventListener("pointermove", point);
  element.addEventListener("pointerleave", point);

  return {
    element,
    /** @param {Sample[]} latest */
    show(latest) {
      samples = latest;
      draw();
    },
  };
}

/** Depth, rates and age, side by side. */
export function queueCharts() {
  const charts = [
    chart("Depth", [["ready", "ready"], ["leased", "leased"], ["delayed", "delayed"]], { value: whole }),
    chart("Messages a second", [["pushed", "pushed"], ["acked", "acked"], ["dead_lettered", "dead"]], { value: rate }),
    chart("Oldest ready message", [["oldest_age_ms", "waiting"]], { value: span, axis: span, round: roundUpTime }),
  ];
  return {
    element: el("div", "charts", ...charts.map(({ element }) => element)),
    /** @param {Sample[]} samples */
    show: (samples) => charts.forEach(({ show }) => show(samples)),
  };
}
