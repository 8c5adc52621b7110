// A number that JavaScript would spell differently, such as 1.0 or a long integer, is held as {[MARK]: "1.0"}, so that
// an edit sends it back as it was written.

const MARK = `number-${crypto.getRandomValues(new Uint32Array(3)).join("-")}`;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
/** Finds at least those numbers: one with a last zero, an exponent or many digits, a tiny one, and minus zero. */
const DOUBTFUL = /[:,[]\s*(-?(?:\d+\.\d*0(?!\d)|[\d.]+[eE]|[\d.]{16}|0\.0{6})[\d.eE+-]*|-0(?![\d.]))/g;
const MARKED = new RegExp(`\\{\\s*"${MARK}":\\s*"([^"]*)"\\s*\\}`, "g");

/** @param {string} number */
const survives = (number) => String(Number(number)) === number;

/** @param {string} token */
const marked = (token) => (token[0] === '"' || survives(token) ? token : `{"${MARK}":"${token}"}`);

/** @param {any} value @returns {any} the same, with plain numbers everywhere but in `properties` and `filter` */
function unmarked(value) {
  if (typeof value !== "object" || value === null) return value;
  if (MARK in value) return Number(value[MARK]);
  for (const key of Object.keys(value)) {
    if (key !== "properties" && key !== "filter") value[key] = unmarked(value[key]);
  }
  return value;
}

/** Keeps every number as written. @param {string} text Valid JSON. @returns {any} */
export const parseExactly = (text) => JSON.parse(text.replace(STRING_OR_NUMBER, marked));

/** Reads the bridge's JSON, and keeps the numbers in properties and filters as written. @param {string} text */
export function parseJson(text) {
  // Most texts need no marks, and are read several times as fast without.
  for (const [, number] of text.matchAll(DOUBTFUL)) if (!survives(number)) return unmarked(parseExactly(text));
  return JSON.parse(text);
}

/** @param {unknown} value @param {number} [indent] */
export const formatJson = (value, indent) => JSON.stringify(value, null, indent).replace(MARKED, "$1");
