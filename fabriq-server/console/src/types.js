// The parts of openapi.json that the console reads.

/**
 * @typedef {object} Settings
 * @property {string} lease
 * @property {number | null} max_attempts
 * @property {string | null} dead_letter
 * @property {number | null} max_messages
 * @property {number | null} max_bytes
 * @property {string} delay
 * @property {string} dedup_window
 * @property {string | null} retention
 * @property {boolean} dead_letter_expired
 * @property {string} backoff
 * @property {string} max_backoff
 * @property {boolean} retry_at_once
 * @property {boolean} paused
 *
 * @typedef {"ready" | "leased" | "delayed" | "behind_key" | "bytes" | "oldest_age_ms"} Level
 * @typedef {"pushed" | "acked" | "expired" | "dead_lettered"} Total
 * @typedef {Record<Level | Total, number> & {name: string, settings: Settings}} Queue
 * @typedef {{queues: Queue[], next: string | null}} QueuePage
 *
 * @typedef {string | {base64: string | string[]}} HeaderValue
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} body
 * @property {string} [body_base64]
 * @property {string | null} key
 * @property {number} attempt
 * @property {number} priority
 * @property {Record<string, HeaderValue>} headers
 * @property {string} stored_at
 * @property {string} [tenant]
 * @property {{queue: string, attempts: number, error: string}} [origin]
 *
 * @typedef {object} Member
 * @property {string} id
 * @property {string} address
 * @property {string | null} zone
 * @property {boolean} alive
 * @property {boolean} leaving
 * @property {number} leaders
 * @property {number} replicas
 * @property {boolean} disk_full
 * @property {number | null} disk_free_bytes
 * @property {string | null} version
 *
 * @typedef {{leader: string | null, term: number, voters: string[], learners: string[], placed: boolean}} Group
 *
 * @typedef {object} Cluster
 * @property {string} cluster
 * @property {boolean} healthy
 * @property {number} copies
 * @property {number} copies_wanted
 * @property {string[]} problems
 * @property {number[]} pops_by_hops
 * @property {Member[]} nodes
 * @property {Group[]} shards
 * @property {Group} catalog
 *
 * @typedef {{id: string, name: string, rights: {scope: string, name?: string, prefix?: string}[]}} Key
 */

export {};
