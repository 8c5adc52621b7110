// A page of a queue's messages, read again whenever its counts move.

import { explain, hasCode } from "../api/errors";
import { readMessage, readQueue, searchMessages } from "../api/routes";
import type { Message, Queue } from "../api/types";
import { EVERY_MS } from "../live/reading";
import { filterOf, type Terms } from "./view";

/** A list with more text than this is read again only on request. */
const FOLLOWED_CHARACTERS_MAX = 2_000_000;
/** A lease can pass to another holder, and a message can age into a filter, with no count moving. */
const UNCHANGED_FOR_MS = 10_000;

export interface Listing {
  messages: Message[];
  /** One for each page after the first, up to this one. */
  cursors: string[];
  next: string | null;
  /** The node ends a page after a while, so filling one may take several requests. */
  requests: number;
  isSearching: boolean;
  /** Why the id that was asked for is not there. */
  absence?: string;
  at: number;
  /** The counts just before the messages were read, and the latest. */
  then: Queue;
  now: Queue;
  /** Why the messages are not read again. */
  heldBecause?: string;
}

export interface Wanted {
  name: string;
  terms: Terms;
  size: number;
  cursors: string[];
  /** Why the user needs the rows to stay where they are, if so. */
  inUseBecause: () => string | undefined;
}

const COUNTS = ["ready", "leased", "delayed", "bytes", "pushed", "acked", "expired", "dead_lettered"] as const;

export const hasMoved = ({ then, now }: Listing) => COUNTS.some((count) => now[count] !== then[count]);

export const pauseAfter = ({ isSearching }: Listing) => (isSearching ? 0 : EVERY_MS);

const isLarge = (messages: Message[]) =>
  messages.reduce((sum, { body }) => sum + body.length, 0) > FOLLOWED_CHARACTERS_MAX;

function costOf({ messages, requests }: Listing) {
  if (isLarge(messages)) return "it is large";
  return requests > 1 ? "the search is a long one" : undefined;
}

async function extend(listing: Listing, { name, terms, size }: Wanted, signal: AbortSignal): Promise<Listing> {
  if (terms.id) {
    try {
      return { ...listing, messages: [await readMessage(name, terms.id, signal)], next: null };
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      return { ...listing, absence: explain(error), next: null };
    }
  }
  const position = { cursor: listing.next ?? undefined, limit: size - listing.messages.length };
  const { messages: found, next } = await searchMessages(name, { ...filterOf(terms), ...position }, signal);
  const messages = [...listing.messages, ...found];
  const isSearching = next !== null && messages.length < size && !isLarge(messages);
  return { ...listing, messages, next, isSearching, requests: listing.requests + 1 };
}

export async function readListing(wanted: Wanted, signal: AbortSignal, previous?: Listing): Promise<Listing> {
  if (previous?.isSearching) return extend(previous, wanted, signal);
  const { name, cursors } = wanted;
  const now = await readQueue(name, signal);
  if (previous) {
    const kept = { ...previous, now, heldBecause: wanted.inUseBecause() ?? costOf(previous) };
    if (kept.heldBecause || (!hasMoved(kept) && Date.now() - kept.at < UNCHANGED_FOR_MS)) return kept;
  }
  const start = { cursors, next: cursors.at(-1) ?? null, requests: 0, isSearching: false };
  return extend({ ...start, messages: [], at: Date.now(), then: now, now }, wanted, signal);
}
