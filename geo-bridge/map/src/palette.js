/** @import { Feature } from "./types.js" */

export const DIRTY = "#ffb930";
export const FENCE = "#a99bff";
export const CROSSING = { enter: "#5ee6a8", update: "#4fd8ff", exit: "#ff8793", dwell: FENCE, silent: "#8fa2b9" };
export const SKETCH = { color: "#fff", weight: 1.5, dashArray: "5 5", fillOpacity: 0.08, interactive: false };
const PLAIN = "#b9d3ee";
const KINDS = ["#4fd8ff", "#ff7eb6", "#6be89a", "#ffe873", "#ff9566", "#7f9dff", "#d893ff"];

/** @param {Feature} feature */
export function kindOf({ properties }) {
  return typeof properties?.kind === "string" ? properties.kind : "";
}

/** A hash picks the colour, so that a kind looks the same in every window. @param {string} kind */
export function colourOf(kind) {
  if (!kind) return PLAIN;
  let hash = 0;
  for (let i = 0; i < kind.length; i++) hash = (hash * 526 + kind.charCodeAt(i)) % 65_521;
  return KINDS[hash % KINDS.length];
}
