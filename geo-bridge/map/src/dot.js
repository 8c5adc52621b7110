/** @import { Feature } from "./types.js" */
import { clamp, unitX, unitY } from "./geo.js";
import { colourOf, kindOf } from "./palette.js";

export const TRAIL_POINTS = 12;
const SHORTEST_GLIDE_MS = 120;
const LONGEST_GLIDE_MS = 1200;
const calm = matchMedia("(prefers-reduced-motion: reduce)");

/** A feature as drawn, on the unit square. It glides to each new position in the time that its updates take. */
export class Dot {
  /** Where the recent glides began, oldest first. @type {{x: number, y: number}[]} */
  trail = [];
  /** How much of the current glide is done, from 0 to 1. */
  progress = 1;
  /** The last snapshot that it was in. */
  snapshot = 0;
  #movedAt = -Infinity;
  #duration = 1;
  #toX;
  #toY;

  /** @param {Feature} feature */
  constructor(feature) {
    this.feature = feature;
    this.kind = kindOf(feature);
    this.colour = colourOf(this.kind);
    this.dirty = feature.state === "dirty";
    this.x = this.#toX = unitX(feature.geometry.coordinates[0]);
    this.y = this.#toY = unitY(feature.geometry.coordinates[1]);
  }

  /** @param {Feature} feature @param {number} now @param {boolean} glides */
  update(feature, now, glides) {
    const old = this.feature;
    this.feature = feature;
    this.kind = kindOf(feature);
    this.colour = colourOf(this.kind);
    this.dirty = feature.state === "dirty";
    const [lon, lat] = feature.geometry.coordinates;
    if (lon === old.geometry.coordinates[0] && lat === old.geometry.coordinates[1]) return;
    this.advance(now);
    this.#toX = unitX(lon) - Math.round(unitX(lon) - this.x);
    this.#toY = unitY(lat);
    if (!glides || calm.matches || old.state === "dirty" || this.dirty) {
      [this.x, this.y, this.trail] = [this.#toX, this.#toY, []];
      return;
    }
    if (this.trail.push({ x: this.x, y: this.y }) > TRAIL_POINTS) this.trail.shift();
    this.#duration = clamp(now - this.#movedAt, SHORTEST_GLIDE_MS, LONGEST_GLIDE_MS);
    this.#movedAt = now;
  }

  /** @param {number} now @returns {boolean} whether it needs another frame */
  advance(now) {
    const from = this.trail.at(-1);
    if (!from) return false;
    const age = now - this.#movedAt;
    this.progress = clamp(age / this.#duration, 0, 1);
    this.x = from.x + (this.#toX - from.x) * this.progress;
    this.y = from.y + (this.#toY - from.y) * this.progress;
    if (age > 2 * LONGEST_GLIDE_MS) this.trail = [];
    return true;
  }
}
