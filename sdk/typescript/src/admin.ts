import { encodeHeaders, type Headers } from "./bytes.js";
import { toCamelCase, toSnakeCase } from "./casing.js";
import { invalid } from "./error.js";
import { checkName, checkSeconds, type Seconds, TIMEOUT_MAX } from "./limits.js";
import type { Link } from "./link.js";
import {
  decodeTopic, encodePosition, encodeTopic, type GroupInfo, groupPath, type Position, type TopicContents,
  type TopicInfo, type TopicSettings, type WireTopic,
} from "./topic.js";

/** Seconds, or text such as `"1h 30m"`. The cluster answers with text. */
export type Duration = Seconds | string;

/** `null` is none. */
export interface QueueSettings {
  lease?: Duration;
  maxAttempts?: number | null;
  deadLetter?: string | null;
  maxMessages?: number | null;
  maxBytes?: number | null;
  delay?: Duration;
  dedupWindow?: Duration;
  retention?: Duration | null;
  deadLetterExpired?: boolean;
  backoff?: Duration;
  maxBackoff?: Duration;
  retryAtOnce?: boolean;
  /** Such as `"10/s"` or `"600/m"`. */
  rate?: string | null;
  maxLeased?: number | null;
  /** The URL that the nodes post each message to. An operator must have allowed its host. */
  webhook?: string | null;
  paused?: boolean;
}

export interface QueueInfo {
  name: string;
  ready: number;
  leased: number;
  delayed: number;
  behindKey: number;
  bytes: number;
  oldestAgeMs: number;
  pushed: number;
  acked: number;
  expired: number;
  deadLettered: number;
  settings: Required<QueueSettings>;
}

/** Which dead letters to redrive. The default is all. */
export interface RedriveOptions {
  ids?: readonly string[];
  key?: string;
  /** A part of the last error. */
  error?: string;
  /** The queue that they came from. */
  origin?: string;
  olderThan?: Duration;
  newerThan?: Duration;
  limit?: number;
  dryRun?: boolean;
  /** In place of the client's, for a large redrive. */
  timeout?: Seconds;
}

export interface SubscribeOptions {
  /** A retained topic first replays its records from here. Repeating the call replays nothing again. */
  from?: Position;
}

export interface TableInfo {
  name: string;
  kind: string;
  id: number;
  watchVersion: number;
}

function decodeQueue(queue: { settings: object }): QueueInfo {
  return toCamelCase({ ...queue, settings: toCamelCase(queue.settings) });
}

/** The part of a client that manages queues, topics, groups and tables. */
export class Admin {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** Succeeds too if the queue exists with these settings. */
  async createQueue(name: string, settings: QueueSettings = {}): Promise<void> {
    await this.#link.json("PUT", `queues/${checkName(name)}`, toSnakeCase(settings));
  }

  /** Changes the settings that are given. */
  async setQueue(name: string, settings: QueueSettings): Promise<void> {
    await this.#link.json("PATCH", `queues/${checkName(name)}`, toSnakeCase(settings));
  }

  /** Its counts and settings. */
  async getQueue(name: string): Promise<QueueInfo> {
    return decodeQueue(await this.#link.json("GET", `queues/${checkName(name)}`));
  }

  async listQueues(prefix = ""): Promise<QueueInfo[]> {
    const query = new URLSearchParams({ prefix, limit: "1000" });
    const queues = [];
    for (;;) {
      const page: { queues: { settings: object }[]; next: string | null } =
        await this.#link.json("GET", `queues?${query}`);
      queues.push(...page.queues.map(decodeQueue));
      if (page.next === null) return queues;
      query.set("cursor", page.next);
    }
  }

  /** The secret that signs the calls of the queue's webhook. It changes with the URL. */
  async webhookSecret(name: string): Promise<string> {
    const { secret } = await this.#link.json<{ secret: string }>("GET", `queues/${checkName(name)}/webhook-secret`);
    return secret;
  }

  /** Drops all of its messages, leased and delayed ones too. */
  async purgeQueue(name: string): Promise<void> {
    await this.#link.json("POST", `queues/${checkName(name)}/purge`, undefined, "once");
  }

  async deleteQueue(name: string): Promise<void> {
    await this.#link.json("DELETE", `queues/${checkName(name)}`);
  }

  /** Puts the dead letters in this queue back where they came from. */
  async redrive(name: string, options: RedriveOptions = {}): Promise<{ moved: number; skipped: number }> {
    const { timeout, ...selection } = options;
    return this.request("POST", `queues/${checkName(name)}/redrive`, toSnakeCase(selection), { timeout });
  }

  /** With any setting it is a retained topic. One that exists gets the settings, unless it would keep less. */
  async createTopic(name: string, settings: TopicSettings = {}): Promise<void> {
    await this.#link.json("PUT", `topics/${checkName(name)}`, encodeTopic(settings));
  }

  /** Changes the settings that are given. A topic that has kept nothing becomes a retained one. */
  async setTopic(name: string, settings: TopicSettings): Promise<void> {
    await this.#link.json("PATCH", `topics/${checkName(name)}`, encodeTopic(settings));
  }

  /** Its settings and subscriptions, and what each partition holds. */
  async getTopic(name: string): Promise<TopicContents> {
    return decodeTopic<TopicContents>(await this.#link.json("GET", `topics/${checkName(name)}`));
  }

  async deleteTopic(name: string): Promise<void> {
    await this.#link.json("DELETE", `topics/${checkName(name)}`);
  }

  async listTopics(): Promise<TopicInfo[]> {
    const { topics } = await this.#link.json<{ topics: WireTopic[] }>("GET", "topics");
    return topics.map(decodeTopic<TopicInfo>);
  }

  /** The queue gets the messages that have all of the filter's headers. Subscribing again replaces the filter. */
  async subscribe(topic: string, queue: string, filter: Headers = {}, options: SubscribeOptions = {}): Promise<void> {
    const from = options.from === undefined ? undefined : encodePosition("from", options.from);
    await this.#link.json("PUT", subscriptionPath(topic, queue), { filter: encodeHeaders(filter), from });
  }

  async unsubscribe(topic: string, queue: string): Promise<void> {
    await this.#link.json("DELETE", subscriptionPath(topic, queue));
  }

  async listGroups(): Promise<GroupInfo[]> {
    return (await this.#link.json<{ groups: GroupInfo[] }>("GET", "groups")).groups;
  }

  /** Its offsets and lag. A group exists once it has stored an offset. */
  async getGroup(name: string): Promise<GroupInfo> {
    return this.#link.json("GET", groupPath(name));
  }

  /** Moves a group in all of a topic's partitions. That is refused while it has readers. */
  async resetGroup(name: string, topic: string, to: Position): Promise<void> {
    const reset = { topic: checkName(topic), to: encodePosition("to", to) };
    await this.#link.json("POST", `${groupPath(name)}/reset`, reset);
  }

  /** Forgets a group's offsets. That is refused while it has readers. */
  async deleteGroup(name: string): Promise<void> {
    await this.#link.json("DELETE", groupPath(name));
  }

  /** Drops the rows, the watches and the change queue. */
  async deleteTable(name: string): Promise<void> {
    await this.#link.json("DELETE", `tables/${checkName(name)}`);
  }

  async listTables(): Promise<TableInfo[]> {
    const { tables } = await this.#link.json<{ tables: object[] }>("GET", "tables");
    return tables.map(toCamelCase<TableInfo>);
  }

  /**
   * Calls any route of the HTTP API, and gives its JSON. `path` is what follows `/v1/`, already escaped. A POST is not
   * repeated once it may have reached a node.
   */
  async request<T = unknown>(
    method: "GET" | "PUT" | "PATCH" | "POST" | "DELETE",
    path: string,
    json?: unknown,
    { timeout }: { timeout?: Seconds } = {},
  ): Promise<T> {
    if (!/^(GET|PUT|PATCH|POST|DELETE)$/.test(method)) throw invalid("the method is not one of the API's");
    if (!/^\w[!-~]*$/.test(path)) throw invalid("the path must be escaped, and is what follows /v1/");
    if (timeout !== undefined) checkSeconds("the time-out", timeout, 0.001, TIMEOUT_MAX);
    const repetition = method === "GET" ? "read" : method === "POST" ? "once" : "repeatable";
    return this.#link.call({ method, path, body: JSON.stringify(json), repetition, timeout });
  }
}

function subscriptionPath(topic: string, queue: string): string {
  return `topics/${checkName(topic)}/subscriptions/${checkName(queue)}`;
}
