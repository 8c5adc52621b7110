/** @import { Feature, FeatureInput } from "./types.js" */
import { nearLon } from "./geo.js";
import { propertyText } from "./properties.js";

const SAME_PLACE_DEGREES = 2e-7;

/** @param {number[]} a @param {number[]} b */
const isNear = (a, b) => Math.hypot(nearLon(a[0], b[0]) - b[0], a[1] - b[1]) < SAME_PLACE_DEGREES;

/** The parts of a feature that this window has changed. A later write replaces the change only if it alters those. */
export class OwnChange {
  /** @type {number[] | null} */ #place = null;
  /** @type {Map<string, string | null>} */ #properties = new Map();
  #version = 0;

  /** @param {FeatureInput} before @param {FeatureInput} after @param {number} version The one that the edit made. */
  add(before, after, version) {
    this.#version = version;
    if (!isNear(before.geometry.coordinates, after.geometry.coordinates)) this.#place = after.geometry.coordinates;
    for (const key of Object.keys({ ...before.properties, ...after.properties })) {
      const text = propertyText(after.properties, key);
      if (text !== propertyText(before.properties, key)) this.#properties.set(key, text);
    }
  }

  /** @param {Feature} feature */
  isReplacedBy({ version, geometry, properties }) {
    if (version <= this.#version) return false;
    if (this.#place && !isNear(this.#place, geometry.coordinates)) return true;
    return [...this.#properties].some(([key, text]) => propertyText(properties, key) !== text);
  }
}
