/** @import { Properties } from "./types.js" */
import { messageOf } from "./api.js";
import { parseJson } from "./json.js";

/** @param {Properties | null} properties */
export const formatProperties = (properties) => JSON.stringify(properties ?? {}, null, 2);

/** @param {string} text @returns {Properties} */
export function parseProperties(text) {
  let value;
  try {
    value = parseJson(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The properties are not valid JSON: ${messageOf(error)}`, { cause: error });
  }
  if (!JSON.stringify(value).startsWith("{")) throw new Error("The properties must be a JSON object.");
  return value;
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
    const [was, wanted, is] = [base, mine, theirs].map((side) =>
      (Object.hasOwn(side, key) ? JSON.stringify(side[key]) : null));
    if (wanted === was) continue;
    if (is !== was && is !== wanted) return null;
    if (wanted === null) merged.delete(key);
    else merged.set(key, mine[key]);
  }
  return Object.fromEntries(merged);
}
