const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const whole = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
export const short = (value) => compact.format(value);

/** @param {number | undefined} perSecond Unknown until there are two readings. */
export function rate(perSecond) {
  if (perSecond === undefined) return "–";
  return perSecond > 0 && perSecond < 9.95 ? perSecond.toFixed(1) : whole(perSecond);
}

/** @param {number} count @param {string} one @param {string} [many] */
export const plural = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return power ? `${(count / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : `${count} B`;
}

/** @type {[string, number][]} */
export const TIME_UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

/** The two largest units, as in `3m 20s`. @param {number} ms */
export function span(ms) {
  const index = TIME_UNITS.findIndex(([, size]) => ms >= size);
  if (index < 0) return ms > 0 ? `${Math.round(ms)}ms` : "0s";
  const [[unit, size], next] = TIME_UNITS.slice(index);
  const rest = next && Math.floor((ms % size) / next[1]);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

/** @param {import("./types.js").Queue} queue */
export const oldest = (queue) => (queue.ready ? span(queue.oldest_age_ms) : "–");

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString("en", { hourCycle: "h23" });
