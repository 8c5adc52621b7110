// The API's paths, and the reads that several pages make.

import { read } from "./request";
import type { Message, MessagePage, Queue, QueuePage, Schedule, Search, Topic } from "./types";

export const queuePath = (name: string) => `queues/${encodeURIComponent(name)}`;
export const messagePath = (queue: string, id: string) => `${queuePath(queue)}/messages/${encodeURIComponent(id)}`;
export const topicPath = (name: string) => `topics/${encodeURIComponent(name)}`;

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

export const listSchedules = async (signal: AbortSignal) =>
  (await read<{ schedules: Schedule[] }>("schedules", signal)).schedules;
