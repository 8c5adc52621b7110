// Recent readings of each queue. The cluster keeps only totals, so rates and charts begin when the console opens.

/** @import {Queue, Total} from "./types.js" */
/**
 * @typedef {"ready" | "leased" | "delayed" | "oldest_age_ms"} Level
 * @typedef {{at: number} & Partial<Record<Level | Total, number>>} Sample Its totals have become rates per second.
 */

const KEPT_MS = 5 * 60_000;
/** Readings further apart than this give no rate, and no line joins them. */
export const GAP_MS = 20_000;
/** Readings closer than this would give a rate that is mostly noise, so the last one stands. */
const APART_MS = 1000;
/** @type {Total[]} */
const TOTALS = ["pushed", "acked", "expired", "dead_lettered"];
/** @type {(Level | Total)[]} */
const SUMMED = ["ready", "leased", "delayed", ...TOTALS];

/** @typedef {Queue & {at: number}} Reading */
/** The next rates are measured from `base`. @type {Map<string, {base: Reading, samples: Sample[]}>} */
const histories = new Map();

/** None across a long gap, or a purge, which starts the totals again. @param {Reading} from @param {Reading} to */
function rates(from, to) {
  const elapsed = to.at - from.at;
  if (elapsed > GAP_MS || TOTALS.some((total) => to[total] < from[total])) return {};
  return Object.fromEntries(TOTALS.map((total) => [total, ((to[total] - from[total]) * 1000) / elapsed]));
}

/** @param {Queue[]} queues @param {number} at */
export function record(queues, at = Date.now()) {
  for (const queue of queues) {
    const reading = { ...queue, at };
    const { base, samples } = histories.get(queue.name) ?? { base: reading, samples: [] };
    const { ready, leased, delayed, oldest_age_ms } = queue;
    const isTooSoon = at - base.at < APART_MS;
    samples.push({ ...(isTooSoon ? samples.at(-1) : rates(base, reading)), at, ready, leased, delayed, oldest_age_ms });
    histories.set(queue.name, { base: isTooSoon ? base : reading, samples });
  }
  for (const [name, history] of histories) {
    history.samples = history.samples.filter((sample) => at - sample.at <= KEPT_MS);
    if (!history.samples.length) histories.delete(name);
  }
}

/** @param {string} name */
export const samplesOf = (name) => histories.get(name)?.samples ?? [];

/** Several queues as one: the sums, and the greatest age. @param {Queue[]} queues */
export function together(queues) {
  /** @type {Map<number, Sample>} */
  const sums = new Map();
  const histories = queues.map((queue) => samplesOf(queue.name));
  // A moment at which most of them were not read, as on one queue's own page, would look like a fall.
  /** @type {Map<number, number>} */
  const counts = new Map();
  for (const sample of histories.flat()) {
    const sum = sums.get(sample.at) ?? { at: sample.at };
    for (const name of SUMMED) if (sample[name] !== undefined) sum[name] = (sum[name] ?? 0) + sample[name];
    sum.oldest_age_ms = Math.max(sum.oldest_age_ms ?? 0, sample.oldest_age_ms ?? 0);
    sums.set(sample.at, sum);
    counts.set(sample.at, (counts.get(sample.at) ?? 0) + 1);
  }
  return [...sums.values()].filter(({ at }) => (counts.get(at) ?? 0) * 2 > queues.length).sort((a, b) => a.at - b.at);
}

export const forget = () => histories.clear();
