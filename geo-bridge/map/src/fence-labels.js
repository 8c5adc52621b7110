/** @import { Fence } from "./fence.js" */

/** @typedef {{name: string, box: L.Bounds}} Label Its box is in the world's pixels. */

const MOST_LABELS = 40;
const LEAST_LABELLED_PIXELS = 24;
/** Half of a label's height, and a gap. */
const HALF_ROW_PIXELS = 12;

/**
 * Puts each fence's label above it, or else below it or just inside. One with no free place is left out.
 * @param {Fence[]} fences The first have the first choice.
 * @param {L.Map} map
 * @returns {Label[]}
 */
export function placeLabels(fences, map) {
  const view = map.getPixelBounds();
  /** @type {Label[]} */
  const taken = [];
  /** @param {Fence} fence */
  const findPlace = (fence) => {
    if (!fence.shape) return undefined;
    const northWest = map.project(fence.shape.bounds.getNorthWest());
    const southEast = map.project(fence.shape.bounds.getSouthEast());
    if (!view.intersects(L.bounds(northWest, southEast))) return undefined;
    if (northWest.distanceTo(southEast) < LEAST_LABELLED_PIXELS) return undefined;
    const half = L.point(fence.labelWidth / 2 + 2, HALF_ROW_PIXELS);
    return [northWest.y - half.y, southEast.y + half.y, northWest.y + half.y + 1, southEast.y - half.y - 1]
      .map((y) => L.point((northWest.x + southEast.x) / 2, y))
      .map((middle) => L.bounds(middle.subtract(half), middle.add(half)))
      .find((box) => view.intersects(box) && !taken.some((other) => other.box.overlaps(box)));
  };
  for (const fence of fences) {
    const box = taken.length < MOST_LABELS ? findPlace(fence) : undefined;
    if (box) taken.push({ name: fence.watch.name, box });
    fence.label(box && map.unproject(box.getCenter()));
  }
  return taken;
}
