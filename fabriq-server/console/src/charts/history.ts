// Recent readings of each queue. The cluster keeps only totals, so rates and charts begin when the console opens.

import type { Queue, Total } from "../api/types";

export type Measure = "ready" | "leased" | "delayed" | "oldest_age_ms" | Total;
/** Its totals have become rates per second. */
export type Sample = { at: number } & Partial<Record<Measure, number>>;
type Counts = Queue & { at: number };

const KEPT_MS = 5 * 60_000;
/** Readings further apart than this give no rate, and no line joins them. */
export const GAP_MS = 20_000;
/** Readings closer than this would give a rate that is mostly noise, so the last one stands. */
const APART_MS = 1000;
const TOTALS: Total[] = ["pushed", "acked", "expired", "dead_lettered"];
const SUMMED: Measure[] = ["ready", "leased", "delayed", ...TOTALS];

/** The next rates are measured from `base`. */
const histories = new Map<string, { base: Counts; samples: Sample[] }>();

/** None across a long gap, or a purge, which starts the totals again. */
function rates(from: Counts, to: Counts) {
  const elapsed = to.at - from.at;
  if (elapsed > GAP_MS || TOTALS.some((total) => to[total] < from[total])) return {};
  return Object.fromEntries(TOTALS.map((total) => [total, ((to[total] - from[total]) * 1000) / elapsed]));
}

export function record(queues: Queue[], at = Date.now()) {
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

export const samplesOf = (name: string) => histories.get(name)?.samples ?? [];

/** Several queues as one: the sums, and the greatest age. */
export function together(queues: Queue[]) {
  const sums = new Map<number, Sample>();
  const histories = queues.map((queue) => samplesOf(queue.name));
  // A moment at which most of them were not read, as on one queue's own page, would look like a fall.
  const counts = new Map<number, number>();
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
