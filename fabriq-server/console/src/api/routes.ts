// The API's paths, and the reads that several pages make.

import { read } from "./request";
import type { Message, Queue, QueuePage, Topic } from "./types";

export const queuePath = (name: string) => `queues/${encodeURIComponent(name)}`;
export const topicPath = (name: string) => `topics/${encodeURIComponent(name)}`;

export const readQueue = (name: string, signal: AbortSignal) => read<Queue>(queuePath(name), signal);

export function listQueues(page: { prefix?: string; cursor?: string; limit: number }, signal: AbortSignal) {
  const given = Object.entries(page).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return read<QueuePage>(`queues?${new URLSearchParams(given)}`, signal);
}

export async function peek(name: string, count: number, signal: AbortSignal) {
  return (await read<{ messages: Message[] }>(`${queuePath(name)}/messages?count=${count}`, signal)).messages;
}

export const listTopics = async (signal: AbortSignal) => (await read<{ topics: Topic[] }>("topics", signal)).topics;
