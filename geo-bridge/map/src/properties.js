/** @import { Properties } from "./types.js" */
import { messageOf } from "./api.js";
import { formatJson, parseExactly } from "./json.js";

/** @param {Properties | null} properties */
export const formatProperties = (properties) => formatJson(properties ?? {}, 2);

/** A property as JSON, or null if it is absent. @param {Properties | null} properties @param {string} key */
export const propertyText = (properties, key) =>
  (properties && Object.hasOwn(properties, key) ? formatJson(properties[key]) : null);

/** @param {string} text @returns {Properties} */
export function parseProperties(text) {
  const json = text.trim() || "{}";
  try {
    JSON.parse(json);
  } catch (error) {
    throw new Error(`The properties are not valid JSON: ${messageOf(error)}`, { cause: error });
  }
  if (!json.startsWith("{")) throw new Error("The properties must be a JSON object.");
  return parseExactly(json);
}

/**
 * Carries the changes from `base` to `mine` over to `theirs`. Null if both changed a property, differently.
 * @param {Properties} base
 * @param {Properties} mine
 * @param {Properties} theirs
 */
export function mergeProperties(base, mine, theirs) {
  const merged = new Map(Object.entries(theirs));
  for (const key of Object.keys({ ...base, ...mine })) {
    const [was, wanted, is] = [base, mine, theirs].map((side) => propertyText(side, key));
    if (wanted === was) continue;
    if (is !== was && is !== wanted) return null;
    if (wanted === null) merged.delete(key);
    else merged.set(key, mine[key]);
  }
  return Object.fromEntries(merged);
}
