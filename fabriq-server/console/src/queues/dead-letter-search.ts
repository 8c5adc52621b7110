// Finds dead-letter queues. They are ordinary queues, known only by others' settings or by the letters in them.

import { hasCode } from "../api/errors";
import { listQueues, searchMessages } from "../api/routes";
import type { Queue } from "../api/types";
import { held } from "../format";

export const SEARCHED_MAX = 1000;
/** A queue that no other names is looked into once. One search begins so many looks, and none after so long. */
const LOOKS_MAX = 16;
const LOOKS_WITHIN_MS = 500;
const LOOKS_AT_ONCE = 2;

export interface DeadLetterQueue {
  name: string;
  /** Missing if the key cannot see it, or it lies beyond the queues that were searched. */
  queue: Queue | undefined;
  sources: string[];
}

/** Whether each queue takes or holds dead letters, as far as earlier searches found out. */
export type Verdicts = Map<string, boolean>;

async function listSearched(prefix: string, signal: AbortSignal) {
  const first = await listQueues({ limit: SEARCHED_MAX }, signal);
  const more = first.next && prefix ? await listQueues({ prefix, limit: SEARCHED_MAX }, signal) : undefined;
  const queues = new Map([...first.queues, ...more?.queues ?? []].map((queue) => [queue.name, queue]));
  return { queues, isPartial: first.next !== null };
}

async function holdsLetters(name: string, signal: AbortSignal) {
  try {
    // The empty text is part of every error, and only dead letters have one.
    return (await searchMessages(name, { error: "", limit: 1 }, signal)).messages.length > 0;
  } catch (error) {
    if (hasCode(error, "forbidden", "not_found")) return false;
    throw error;
  }
}

/** Those whose own name, or that of a source, starts with `prefix`. It adds to `verdicts`. */
export async function findDeadLetterQueues(prefix: string, verdicts: Verdicts, signal: AbortSignal) {
  const { queues, isPartial } = await listSearched(prefix, signal);
  const sources = new Map<string, string[]>();
  for (const { name, settings: { dead_letter } } of queues.values()) {
    if (!dead_letter) continue;
    sources.set(dead_letter, [...sources.get(dead_letter) ?? [], name]);
    verdicts.set(dead_letter, true);
  }

  // Letters that nobody looks after grow old, so the oldest come first.
  const unexamined = [...queues.values()]
    .filter((queue) => held(queue) > 0 && queue.name.startsWith(prefix) && !verdicts.has(queue.name))
    .sort((a, b) => b.oldest_age_ms - a.oldest_age_ms);
  const began = Date.now();
  for (let looks = 0; looks < LOOKS_MAX && Date.now() - began < LOOKS_WITHIN_MS; looks += LOOKS_AT_ONCE) {
    const batch = unexamined.splice(0, LOOKS_AT_ONCE);
    await Promise.all(batch.map(async ({ name }) => verdicts.set(name, await holdsLetters(name, signal))));
  }

  const found = [...verdicts.keys()]
    .filter((name) => verdicts.get(name) && (queues.has(name) || sources.has(name)))
    .sort()
    .map((name): DeadLetterQueue => ({ name, queue: queues.get(name), sources: sources.get(name) ?? [] }))
    .filter(({ name, sources }) => [name, ...sources].some((each) => each.startsWith(prefix)));
  return { prefix, found, isPartial, unexamined: unexamined.length };
}
