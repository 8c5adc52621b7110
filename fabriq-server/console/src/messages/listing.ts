// A queue's first ready messages, read again whenever its counts move.

import { peek, readQueue } from "../api/routes";
import type { Message, Queue } from "../api/types";
import { plural } from "../format";

/** A list with more text than this is read again only on request. */
const FOLLOWED_CHARACTERS_MAX = 2_000_000;

export interface Listing {
  messages: Message[];
  asked: number;
  at: number;
  /** The counts just before the messages were read, and the latest. */
  then: Queue;
  now: Queue;
  /** Why the messages were not read again, although the counts have moved. */
  heldBecause?: string;
}

const COUNTS = ["ready", "leased", "delayed", "bytes", "pushed", "acked", "expired", "dead_lettered"] as const;

const isLarge = (messages: Message[]) =>
  messages.reduce((sum, { body }) => sum + body.length, 0) > FOLLOWED_CHARACTERS_MAX;

interface Wanted {
  name: string;
  asked: number;
  /** Whether the user has a message open, which should stay where it is. */
  isStudied: () => boolean;
}

export async function readListing(wanted: Wanted, signal: AbortSignal, previous?: Listing): Promise<Listing> {
  const { name, asked, isStudied } = wanted;
  const now = await readQueue(name, signal);
  if (previous) {
    const kept = { ...previous, now, heldBecause: undefined };
    if (COUNTS.every((count) => now[count] === previous.then[count])) return kept;
    if (isStudied()) return { ...kept, heldBecause: "a message is open" };
    if (isLarge(previous.messages)) return { ...kept, heldBecause: "it is large" };
  }
  return { messages: await peek(name, asked, signal), asked, at: Date.now(), then: now, now };
}

/** Why fewer messages are shown than were asked for, if they are. */
export function shortfallOf({ messages, asked, then: { ready, leased, delayed } }: Listing) {
  if (messages.length >= asked) return "";
  const reason = messages.length < ready
    ? "Each shard gives about 1 MiB of messages at most, and consumers may have taken some since the count."
    : `The queue has no ${messages.length ? "other " : ""}ready messages.`;
  const unseen = [leased && plural(leased, "leased message"), delayed && plural(delayed, "delayed message")];
  return leased || delayed ? `${reason} Not shown: ${unseen.filter(Boolean).join(" and ")}.` : reason;
}
