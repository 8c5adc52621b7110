// A number that JavaScript would spell differently, such as 1.0 or a long integer, is held as {[MARK]: "1.0"}, so that
// an edit sends it back as it was written.

const MARK = `number-${crypto.getRandomValues(new Uint32Array(3)).join("-")}`;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MARKED = new RegExp(`\\{\\s*"${MARK}":\\s*"([^"]*)"\\s*\\}`, "g");

/** @param {string} token */
const marked = (token) => (token[0] === '"' || String(Number(token)) === token ? token : `{"${MARK}":"${token}"}`);

/** @param {any} value @returns {any} the same, with plain numbers everywhere but in `properties` */
function unmarked(value) {
  if (typeof value !== "object" || value === null) return value;
  if (MARK in value) return Number(value[MARK]);
  for (const key of Object.keys(value)) if (key !== "properties") value[key] = unmarked(value[key]);
  return value;
}

/** Keeps every number as written. @param {string} text Valid JSON. @returns {any} */
export const parseExactly = (text) => JSON.parse(text.replace(STRING_OR_NUMBER, marked));

/** Reads the bridge's JSON, and keeps the numbers in features' properties as written. @param {string} text */
export const parseJson = (text) => unmarked(parseExactly(text));

/** @param {unknown} value @param {number} [indent] */
export const formatJson = (value, indent) => JSON.stringify(value, null, indent).replace(MARKED, "$1");
