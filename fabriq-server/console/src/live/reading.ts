// Reads something again and again, and knows how old it is. Every figure on a page comes through here.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Store } from "../store";

export const EVERY_MS = 2000;
/** A value is overdue this long after the next one was to be asked for, whatever became of that request. */
const GRACE_MS = 3000;
const AGE_CHECK_MS = 250;

export interface Reading<T> {
  value?: T;
  /** When the value came. */
  at?: number;
  /** Why the last attempt failed, if it did. */
  error?: unknown;
  isOverdue?: boolean;
  /** False if the value is overdue, could not be read again, or is from before an action or a change of subject. */
  isFresh: boolean;
}

/** `previous` is the last value, unless everything is to be read anew. */
type Load<T> = (signal: AbortSignal, previous: T | undefined) => Promise<T>;

/** How long to wait after a value has come. */
type Pause<T> = number | ((value: T) => number);

const refreshes = new Store(undefined);

/** Has every reading start again at once. */
export const refreshAll = () => refreshes.set(undefined);

/** Resolves after the pause, but not while the tab is hidden. */
async function nextTurn(pauseMs: number, signal: AbortSignal) {
  await new Promise((resolve) => setTimeout(resolve, pauseMs));
  if (!document.hidden) return;
  await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
}

async function poll<T>(load: Load<T>, pause: Pause<T>, signal: AbortSignal, tell: (news: Reading<T>) => void) {
  let value: T | undefined;
  let dueAt = Date.now();
  // By the wall clock, since timers stand still while a laptop sleeps.
  const ageCheck = setInterval(() => {
    if (Date.now() < dueAt + GRACE_MS) return;
    dueAt = Infinity;
    tell({ isOverdue: true, isFresh: false });
  }, AGE_CHECK_MS);
  signal.addEventListener("abort", () => clearInterval(ageCheck));

  while (!signal.aborted) {
    let news: Reading<T>;
    let pauseMs = EVERY_MS;
    try {
      value = await load(signal, value);
      pauseMs = typeof pause === "number" ? pause : pause(value);
      dueAt = Date.now() + pauseMs;
      news = { value, at: Date.now(), error: undefined, isOverdue: false, isFresh: true };
    } catch (error) {
      news = { error, isFresh: false };
    }
    if (signal.aborted) return;
    tell(news);
    await nextTurn(pauseMs, signal);
  }
}

/** Calls `load` now, and a while after each call has ended. It starts again when `subject` changes. */
export function useReading<T>(subject: string, load: Load<T>, pause: Pause<T> = EVERY_MS): Reading<T> {
  const [reading, setReading] = useState<Reading<T>>({ isFresh: false });
  const latestLoad = useRef(load);
  latestLoad.current = load;

  useLayoutEffect(() => {
    let polling = new AbortController();
    const tell = (news: Reading<T>) => setReading((before) => ({ ...before, ...news }));
    function start() {
      polling.abort();
      polling = new AbortController();
      tell({ isFresh: false });
      poll((signal, previous) => latestLoad.current(signal, previous), pause, polling.signal, tell);
    }
    start();
    const unsubscribe = refreshes.subscribe(start);
    return () => {
      unsubscribe();
      polling.abort();
    };
  }, [subject, pause]);
  return reading;
}

/** Whether the last attempt failed or the next value is late. */
export const isLost = ({ error, isOverdue }: Reading<unknown>) => Boolean(error || isOverdue);
