// A page of a topic's records. The node gives some of each partition, and they are merged here by time.

import { ApiError, hasCode } from "../api/errors";
import { offsetsAt, readRecords, readTopic } from "../api/routes";
import type { Partition, TopicRecord } from "../api/types";
import { sum } from "../format";
import type { Terms } from "./view";

/** A page ends early once it has this much text. */
const PAGE_CHARACTERS = 4_000_000;
/** More than a topic has partitions, so that each gets a share of a read. */
const READ_MAX = 2000;

/** How far a page has come in one partition. */
interface Lane {
  partition: number;
  /** Of the partition's first record, when that was last looked up. */
  start: number;
  /** Where the page began, what is read next, and where the search ends. */
  first: number;
  next: number;
  end: number;
  /** Read, and not on the page. */
  waiting: TopicRecord[];
}

export interface Listing {
  records: TopicRecord[];
  lanes: Lane[];
  /** One for each page after the first, up to this one. Each has an offset for each lane. */
  cursors: string[];
  isFull: boolean;
  /** Whether the records that come later belong to the search. */
  isOpenEnded: boolean;
  /** Whether retention has dropped records that this page was to have. */
  isOvertaken: boolean;
}

export interface Wanted {
  name: string;
  terms: Terms;
  size: number;
  cursors: string[];
}

const isDry = ({ waiting, next, end }: Lane) => !waiting.length && next < end;

/** Whether the page has room, and there are records that it has not looked at. */
export const isSearching = ({ isFull, lanes }: Listing) => !isFull && lanes.some(isDry);

export const progressOf = ({ lanes }: Listing) => ({
  searched: sum(lanes, ({ first, next, end }) => Math.max(0, Math.min(next, end) - first)),
  total: sum(lanes, ({ first, end }) => Math.max(0, end - first)),
});

export function nextCursorOf({ isFull, lanes }: Listing) {
  if (!isFull || !lanes.some((lane) => lane.waiting.length || isDry(lane))) return null;
  return lanes.map(({ waiting, next }) => waiting[0]?.offset ?? next).join("_");
}

function wholeNumber(text: string) {
  if (!/^\d{1,15}$/.test(text)) throw new ApiError("invalid", `\`${text}\` is not an offset`);
  return Number(text);
}

async function partitionsOf({ name, terms }: Wanted, signal: AbortSignal) {
  const { contents } = await readTopic(name, signal);
  const chosen = contents.filter(({ partition }) => !terms.partition || partition === Number(terms.partition));
  if (!chosen.length) throw new ApiError("not_found", `topic \`${name}\` has no partition ${terms.partition}`);
  return chosen;
}

const laneOf = ({ partition, start, end }: Partition, first = start): Lane =>
  ({ partition, start, first, next: first, end, waiting: [] });

async function open(wanted: Wanted, signal: AbortSignal): Promise<Listing> {
  const { name, terms, cursors } = wanted;
  const partitions = await partitionsOf(wanted, signal);
  const numbers = partitions.map(({ partition }) => partition);
  const locate = (point: string) => (point ? offsetsAt(name, point, signal, numbers) : undefined);
  const cursor = cursors.at(-1)?.split("_").map(wholeNumber);
  const offset = terms.offset ? wholeNumber(terms.offset) : undefined;
  const [from, to] = await Promise.all([locate(cursor ? "" : terms.from), locate(terms.to)]);
  let isOvertaken = false;
  const lanes = partitions.map((each, index) => {
    const asked = [cursor?.[index], from?.get(each.partition), offset].filter((one) => one !== undefined);
    isOvertaken ||= asked.length > 0 && Math.max(...asked) < each.start;
    return { ...laneOf(each, Math.max(each.start, ...asked)), end: to?.get(each.partition) ?? each.end };
  });
  const isOpenEnded = !terms.to && !(Date.parse(terms.from) > Date.now());
  return { records: [], lanes, cursors, isFull: false, isOpenEnded, isOvertaken };
}

/** Takes in what has been dropped, and unless the search has an end, the records and partitions that have come. */
async function catchUp(listing: Listing, wanted: Wanted, signal: AbortSignal): Promise<Listing> {
  const { isOpenEnded } = listing;
  let { isOvertaken } = listing;
  const partitions = await partitionsOf(wanted, signal);
  const lanes = partitions.slice(0, isOpenEnded ? undefined : listing.lanes.length).map((now, index) => {
    const lane = listing.lanes[index];
    if (!lane) return laneOf(now);
    // A full page leaves that for the next one to find.
    const next = listing.isFull ? lane.next : Math.max(lane.next, now.start);
    isOvertaken ||= next > lane.next;
    return { ...lane, start: now.start, next, end: isOpenEnded ? now.end : Math.min(lane.end, now.end) };
  });
  return { ...listing, lanes, isOvertaken };
}

/** Reads on in the lanes that have run dry. */
async function refill(listing: Listing, { name, terms, size }: Wanted, signal: AbortSignal): Promise<Listing> {
  const dry = listing.lanes.filter(isDry);
  // The others begin at their earliest record, even if retention has just moved that.
  const begun = dry.filter(({ next, start }) => next > start);
  const { records, positions } = await readRecords(name, {
    partitions: dry.map(({ partition }) => partition),
    positions: begun.map(({ partition, next }) => ({ partition, offset: next })),
    key: terms.key || undefined,
    max: Math.min(READ_MAX, (size - listing.records.length) * dry.length),
  }, signal);
  const lanes = listing.lanes.map((lane) => {
    const reached = positions.find(({ partition }) => partition === lane.partition);
    if (!reached) return lane;
    const waiting = records.filter(({ partition, offset }) => partition === lane.partition && offset < lane.end);
    return { ...lane, waiting, next: Math.min(reached.offset, lane.end) };
  });
  return { ...listing, lanes };
}

/** Moves the oldest waiting records to the page, for as long as no partition can have an older one. */
function merge(listing: Listing, { terms, size }: Wanted): Listing {
  const records = [...listing.records];
  const lanes = listing.lanes.map((lane) => ({ ...lane, waiting: [...lane.waiting] }));
  let characters = sum(records, ({ body }) => body.length);
  const isFull = () => records.length >= size || characters >= PAGE_CHARACTERS;
  // Most partitions have no record of a key, so waiting for them would show nothing until the search ends.
  while (!isFull() && (terms.key || !lanes.some(isDry))) {
    const heads = lanes.filter(({ waiting }) => waiting.length);
    if (!heads.length) break;
    const oldest = heads.reduce((one, other) => (other.waiting[0].time < one.waiting[0].time ? other : one));
    const record = oldest.waiting.shift()!;
    records.push(record);
    characters += record.body.length;
  }
  return { ...listing, records, lanes, isFull: isFull() };
}

/** One step of filling a page, with at most one read of records. */
export async function extend(wanted: Wanted, signal: AbortSignal, previous?: Listing): Promise<Listing> {
  let listing = previous ?? await open(wanted, signal);
  if (previous && !isSearching(previous)) {
    if (!previous.isOpenEnded || nextCursorOf(previous)) return previous;
    listing = await catchUp(previous, wanted, signal);
  }
  if (!isSearching(listing)) return merge(listing, wanted);
  const hasMoved = ({ lanes }: Listing) => lanes.some(({ next }, index) => next !== listing.lanes[index]?.next);
  try {
    const refilled = await refill(listing, wanted, signal);
    return merge(hasMoved(refilled) ? refilled : await catchUp(refilled, wanted, signal), wanted);
  } catch (error) {
    if (!hasCode(error, "conflict")) throw error;
    const caughtUp = await catchUp(listing, wanted, signal);
    if (!hasMoved(caughtUp)) throw error;
    return merge(caughtUp, wanted);
  }
}
