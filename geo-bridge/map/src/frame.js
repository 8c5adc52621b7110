/** @import { Dot } from "./dot.js" */

/**
 * What the window shows of the world.
 * @typedef {object} Frame
 * @property {L.Point} corner Its top left, in the world's pixels.
 * @property {L.Point} size
 * @property {number} scale Pixels per world.
 */

/**
 * Calls `visit` with the pixel of each dot in a frame, once for each copy of the world that shows it.
 * @param {Iterable<Dot>} dots
 * @param {Frame} frame
 * @param {number} margin Pixels beyond the frame that count too.
 * @param {(dot: Dot, x: number, y: number) => void} visit
 */
export function eachInFrame(dots, { corner, size, scale }, margin, visit) {
  const [left, top, right, bottom] = [corner.x, corner.y, size.x + margin, size.y + margin];
  for (const dot of dots) {
    const y = dot.y * scale - top;
    if (y < -margin || y > bottom) continue;
    let x = dot.x * scale - left;
    x -= scale * Math.floor((x + margin) / scale);
    for (; x <= right; x += scale) visit(dot, x, y);
  }
}
