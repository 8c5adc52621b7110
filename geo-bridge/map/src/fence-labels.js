/** @import { Fence } from "./fence.js" */

const MOST_LABELS = 40;
const LEAST_LABELLED_PIXELS = 24;
/** Half of a label's height, and a gap. */
const HALF_ROW_PIXELS = 12;

/**
 * Puts each fence's label above it, or else below it or just inside. One with no free place is left out.
 * @param {Fence[]} fences The first have the first choice.
 * @param {L.Map} map
 */
export function placeLabels(fences, map) {
  const view = map.getPixelBounds();
  /** @type {L.Bounds[]} */
  const taken = [];
  /** @param {Fence} fence */
  const findPlace = (fence) => {
    const northWest = map.project(fence.bounds.getNorthWest());
    const southEast = map.project(fence.bounds.getSouthEast());
    if (!view.intersects(L.bounds(northWest, southEast))) return undefined;
    if (northWest.distanceTo(southEast) < LEAST_LABELLED_PIXELS) return undefined;
    const half = L.point(fence.labelWidth / 2 + 2, HALF_ROW_PIXELS);
    return [northWest.y - half.y, southEast.y + half.y, northWest.y + half.y + 1, southEast.y - half.y - 1]
      .map((y) => L.point((northWest.x + southEast.x) / 2, y))
      .map((middle) => L.bounds(middle.subtract(half), middle.add(half)))
      .find((box) => view.intersects(box) && !taken.some((other) => other.overlaps(box)));
  };
  for (const fence of fences) {
    const box = taken.length < MOST_LABELS ? findPlace(fence) : undefined;
    if (box) taken.push(box);
    fence.label(box && map.unproject(box.getCenter()));
  }
}
