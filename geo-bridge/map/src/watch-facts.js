// A watch in words.

/** @import { Watch } from "./types.js" */
import { formatJson } from "./json.js";

/** @type {[string, number][]} */
const UNITS = [["d", 86_400], ["h", 3600], ["min", 60]];

/** @param {number} seconds */
function duration(seconds) {
  const parts = [];
  for (const [unit, size] of UNITS) {
    if (seconds >= size) parts.push(`${Math.floor(seconds / size)} ${unit}`);
    seconds %= size;
  }
  if (seconds || !parts.length) parts.push(`${Number(seconds.toFixed(3))} s`);
  return parts.join(" ");
}

/** @param {number} metres */
const length = (metres) => `${metres.toLocaleString("en")} m`;

/** @param {Watch} watch */
export function shapeOf({ near, bbox, circle, corridor }) {
  if (near) return "near";
  if (corridor) return "corridor";
  if (circle) return "circle";
  return bbox ? "box" : "polygon";
}

/** @param {Watch} watch */
export const summaryOf = ({ near, queue }) =>
  (near ? `within ${length(near.metres)} of ${near.table} → ${queue}` : `→ ${queue}`);

/** @param {Watch} watch @returns {string[][]} a name and a value for each member that it has */
export function factsOf({ queue, events, circle, corridor, near, filter, margin, dwell, silence, expires_at: expiry }) {
  const facts = {
    Queue: queue,
    Events: events?.join(", "),
    Radius: circle && length(circle[2]),
    Reach: corridor && `${length(corridor.metres)} to each side`,
    Near: near && `within ${length(near.metres)} of ${near.table}`,
    "Paired by": near?.pair_by,
    Filter: filter && Object.keys(filter).length && formatJson(filter),
    Margin: margin && length(margin),
    Dwell: dwell && duration(dwell),
    Silence: silence && duration(silence),
    Expires: expiry && new Date(expiry).toLocaleString(),
  };
  return Object.entries(facts).flatMap(([name, value]) => (value ? [[name, value]] : []));
}
