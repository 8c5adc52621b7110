// Numbers and times as text.

import type { Queue } from "./api/types";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (value: number) => Math.round(value).toLocaleString("en");

export const short = (value: number) => compact.format(value);

/** A rate is unknown until there are two readings. */
export function rate(perSecond: number | undefined) {
  if (perSecond === undefined) return "–";
  return perSecond > 0 && perSecond < 9.95 ? perSecond.toFixed(1) : whole(perSecond);
}

export const plural = (count: number, one: string, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;

export function bytes(count: number) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return power ? `${(count / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : `${count} B`;
}

const TIME_UNITS: [string, number][] = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

/** The two largest units, as in `3m 20s`. */
export function span(ms: number) {
  const index = TIME_UNITS.findIndex(([, size]) => ms >= size);
  if (index < 0) return ms > 0 ? `${Math.round(ms)}ms` : "0s";
  const [[unit, size], next] = TIME_UNITS.slice(index);
  const rest = next && Math.floor((ms % size) / next[1]);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

/** How many messages it has, in any state. */
export const held = ({ ready, leased, delayed }: Queue) => ready + leased + delayed;

export const sum = <T>(items: T[], countOf: (item: T) => number) =>
  items.reduce((total, item) => total + countOf(item), 0);

export const oldest = (queue: Queue) => (queue.ready ? span(queue.oldest_age_ms) : "–");

export const clock = (at: number) => new Date(at).toLocaleTimeString("en", { hourCycle: "h23" });

/** A date and time in the browser's zone, which it names. */
export const moment = (time: string) =>
  new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });
