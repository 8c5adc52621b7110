// Groups dots by the squares of a grid. That takes one pass and no index, so it keeps up while every dot moves.

/** @import { Dot } from "./dot.js" */
/** @import { Frame } from "./frame.js" */
import { eachInFrame } from "./frame.js";
import { clamp } from "./geo.js";

const CELL_PIXELS = 72;
const HALF_HEIGHT_PIXELS = 11;
const GAP_PIXELS = 2;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

/**
 * @typedef {object} Cluster
 * @property {number} count
 * @property {number} x The mean of its dots.
 * @property {number} y
 * @property {Dot} dot One of them.
 * @property {boolean} dirty Whether any is.
 * @property {L.Bounds} cell
 *
 * @typedef {Cluster & {text: string, box: L.Bounds}} Badge A cluster as drawn. One with no room has no text.
 */

/** The grid is fixed to the world, so a pan changes no count. @param {Iterable<Dot>} dots @param {Frame} frame */
export function clustersOf(dots, { corner, size, scale }) {
  const origin = corner.divideBy(CELL_PIXELS).floor().multiplyBy(CELL_PIXELS);
  const offset = origin.subtract(corner);
  const cells = size.subtract(offset).divideBy(CELL_PIXELS).ceil();
  const columns = cells.x + 1;
  const [counts, xs, ys, dirties] = [0, 0, 0, 0].map(() => new Float64Array(columns * (cells.y + 1)));
  /** @type {Map<number, Dot>} */
  const firsts = new Map();
  eachInFrame(dots, { corner: origin, size: cells.multiplyBy(CELL_PIXELS), scale }, 0, (dot, x, y) => {
    const index = Math.floor(y / CELL_PIXELS) * columns + Math.floor(x / CELL_PIXELS);
    if (counts[index] === 0) firsts.set(index, dot);
    counts[index] += 1;
    xs[index] += x;
    ys[index] += y;
    if (dot.dirty) dirties[index] = 1;
  });
  return [...firsts].map(([index, dot]) => {
    const count = counts[index];
    const start = L.point(index % columns, Math.floor(index / columns)).multiplyBy(CELL_PIXELS).add(offset);
    const cell = L.bounds(start, start.add([CELL_PIXELS, CELL_PIXELS]));
    const { x, y } = L.point(xs[index], ys[index]).divideBy(count).add(offset);
    return { count, x, y, dot, dirty: dirties[index] > 0, cell };
  });
}

/**
 * A badge stays within its cell, so no two collide. It moves up or down to leave a fence's label free.
 * @param {Cluster} cluster
 * @param {L.Bounds[]} labels
 * @returns {Badge}
 */
export function badgeOf(cluster, labels) {
  const text = compact.format(cluster.count);
  const half = L.point(7 + 4 * text.length, HALF_HEIGHT_PIXELS);
  const low = cluster.cell.getTopLeft().add(half).add([GAP_PIXELS, GAP_PIXELS]);
  const high = cluster.cell.getBottomRight().subtract(half).subtract([GAP_PIXELS, GAP_PIXELS]);
  const x = clamp(cluster.x, low.x, high.x);
  const box = [clamp(cluster.y, low.y, high.y), low.y, high.y]
    .map((y) => L.bounds([x - half.x, y - half.y], [x + half.x, y + half.y]))
    .find((place) => !labels.some((label) => label.overlaps(place)));
  if (box) return { ...cluster, text, box };
  return { ...cluster, text: "", box: L.bounds([cluster.x - 5, cluster.y - 5], [cluster.x + 5, cluster.y + 5]) };
}
