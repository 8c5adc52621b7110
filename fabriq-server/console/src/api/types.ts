// The parts of openapi.json that the console reads.

export interface Settings {
  lease: string;
  max_attempts: number | null;
  dead_letter: string | null;
  max_messages: number | null;
  max_bytes: number | null;
  delay: string;
  dedup_window: string;
  retention: string | null;
  dead_letter_expired: boolean;
  backoff: string;
  max_backoff: string;
  retry_at_once: boolean;
  rate: string | null;
  max_leased: number | null;
  webhook: string | null;
  paused: boolean;
}

type Level = "ready" | "leased" | "delayed" | "behind_key" | "bytes" | "oldest_age_ms";
export type Total = "pushed" | "acked" | "expired" | "dead_lettered";
export type Queue = Record<Level | Total, number> & { name: string; settings: Settings };

export interface QueuePage {
  queues: Queue[];
  next: string | null;
}

export type Headers = Record<string, string | { base64: string | string[] }>;

export interface Holder {
  key: string | null;
  key_name: string | null;
  address: string | null;
  client: string | null;
  since: string;
  until: string;
}

export interface Message {
  id: string;
  body: string;
  body_base64?: string;
  key: string | null;
  attempt: number;
  priority: number;
  headers: Headers;
  stored_at: string;
  tenant?: string;
  origin?: { queue: string; attempts: number; error: string };
  state: "ready" | "leased" | "delayed" | "behind-key";
  delayed_until?: string;
  holder?: Holder;
}

export interface MessageFilter {
  state?: string;
  key?: string;
  headers?: Headers;
  error?: string;
  exact_error?: string;
  older_than?: string;
  newer_than?: string;
}

export type Search = MessageFilter & { limit: number; cursor?: string };
export type Selection = MessageFilter & { ids?: string[] };

export interface MessagePage {
  messages: Message[];
  next: string | null;
}

export interface ErrorGroups {
  errors: { origin: string; error: string; count: number; last_at: string }[];
  others: number;
}

export interface ImportStep {
  moved: number;
  left: number;
  done: boolean;
  has_redrive_policy: boolean;
}

export interface Subscription {
  queue: string;
  filter: Headers;
}

export interface Topic {
  name: string;
  subscriptions: Subscription[];
  /** Null, as are the next two, for a topic that keeps nothing. */
  retention: string | null;
  max_bytes: number | null;
  partitions: number | null;
}

export interface Partition {
  partition: number;
  start: number;
  end: number;
  bytes: number;
}

export type TopicContents = Topic & { contents: Partition[] };

export interface Place {
  partition: number;
  offset: number;
}

export interface TopicRecord extends Place {
  time: string;
  key: string | null;
  key_base64?: string;
  body: string;
  body_base64?: string;
  headers: Headers;
}

export interface RecordRead {
  positions?: Place[];
  partitions?: number[];
  from?: string;
  to?: string;
  key?: string;
  max?: number;
}

export interface RecordPage {
  records: TopicRecord[];
  positions: Place[];
}

export interface GroupOffset {
  topic: string;
  partition: number;
  offset: number | null;
  start: number;
  end: number;
  lag: number;
}

export interface ReaderGroup {
  name: string;
  readers: number;
  lag: number;
  offsets: GroupOffset[];
}

export interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  to: string;
  body: string;
  body_base64?: string;
  key: string | null;
  priority: number;
  headers: Headers;
  next: string | null;
}

export interface Member {
  id: string;
  address: string;
  zone: string | null;
  alive: boolean;
  leaving: boolean;
  leaders: number;
  replicas: number;
  disk_full: boolean;
  disk_stalled: boolean;
  disk_free_bytes: number | null;
  version: string | null;
}

export interface Group {
  leader: string | null;
  term: number;
  voters: string[];
  learners: string[];
}

export interface Cluster {
  cluster: string;
  healthy: boolean;
  copies: number;
  problems: string[];
  pops_by_hops: number[];
  nodes: Member[];
  shards: Group[];
  catalog: Group;
}

export interface Right {
  scope: string;
  name?: string;
  prefix?: string;
}

export interface Key {
  id: string;
  name: string;
  rights: Right[];
  /** Null for a root key. */
  created_at: string | null;
}

export interface Link {
  kind: string;
  from: string;
  to: string;
  name?: string;
}

export interface Revocation {
  keys: Key[];
  links: Link[];
}
