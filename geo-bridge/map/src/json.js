const LONG_INTEGER = /[^.\d]\d{16}/;
/** @type {((text: string) => unknown) | undefined} */
const rawJson = Reflect.get(JSON, "rawJSON");

/**
 * Keeps integers beyond 2^53 as written, where the browser can, so that an edit does not round them.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  if (!rawJson || !LONG_INTEGER.test(text)) return JSON.parse(text);
  /** @param {string} _key @param {unknown} value @param {{source: string}} [context] */
  const keep = (_key, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJson(context.source) : value;
  return JSON.parse(text, keep);
}
