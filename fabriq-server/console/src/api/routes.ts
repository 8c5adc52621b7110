// The API's paths, and the reads that several pages make.

import { ApiError } from "./errors";
import { read } from "./request";
import type {
  Message, MessagePage, Queue, QueuePage, ReaderGroup, RecordPage, RecordRead, Schedule, Search, Topic, TopicContents,
} from "./types";

export const queuePath = (name: string) => `queues/${encodeURIComponent(name)}`;
export const messagePath = (queue: string, id: string) => `${queuePath(queue)}/messages/${encodeURIComponent(id)}`;
export const topicPath = (name: string) => `topics/${encodeURIComponent(name)}`;

export function groupPath(name: string) {
  // A browser takes these for steps in the path, however they are encoded.
  if (/^\.\.?$/.test(name)) throw new ApiError("invalid", "a browser cannot ask for this name; use `fabriq group`");
  return `groups/${encodeURIComponent(name)}`;
}

export const readQueue = (name: string, signal: AbortSignal) => read<Queue>(queuePath(name), signal);

export function listQueues(page: { prefix?: string; cursor?: string; limit: number }, signal: AbortSignal) {
  const given = Object.entries(page).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return read<QueuePage>(`queues?${new URLSearchParams(given)}`, signal);
}

export const readMessage = (queue: string, id: string, signal: AbortSignal) =>
  read<Message>(messagePath(queue, id), signal);

export const searchMessages = (queue: string, search: Search, signal: AbortSignal) =>
  read<MessagePage>(`${queuePath(queue)}/search`, signal, search);

export const listTopics = async (signal: AbortSignal) => (await read<{ topics: Topic[] }>("topics", signal)).topics;

export const readTopic = (name: string, signal: AbortSignal) => read<TopicContents>(topicPath(name), signal);

export const readRecords = (topic: string, wanted: RecordRead, signal: AbortSignal) =>
  read<RecordPage>(`${topicPath(topic)}/read`, signal, wanted);

/** The offset of a point in each partition. A read that ends before every record has only its positions. */
export async function offsetsAt(topic: string, point: string, signal: AbortSignal, partitions?: number[]) {
  const { positions } = await readRecords(topic, { from: point, to: "earliest", partitions, max: 1 }, signal);
  return new Map(positions.map(({ partition, offset }) => [partition, offset]));
}

export const listGroups = async (signal: AbortSignal) =>
  (await read<{ groups: ReaderGroup[] }>("groups", signal)).groups;

export const readGroup = (name: string, signal: AbortSignal) => read<ReaderGroup>(groupPath(name), signal);

export const listSchedules = async (signal: AbortSignal) =>
  (await read<{ schedules: Schedule[] }>("schedules", signal)).schedules;
