// The API's answers, as far as the console reads them. openapi.json says what the fields mean.

/** @typedef {"topic" | "queue"} Kind */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/**
 * @template Item
 * @typedef {{ items: Item[], next: string | null, total?: number }} Listed
 */

/**
 * @typedef {{ pending: number, pending_bytes: number, in_flight: number, enqueued: number,
 *   dequeued: number, expired: number, dropped: number, purged: number, dead_lettered: number,
 *   lost: number, moved: number }} Counts
 */

/**
 * @typedef {Counts & { version: string, now: number, started_at: number, user: string | null,
 *   administrator: boolean, persistent: boolean, problems: string[], topics: number,
 *   queues: number, durables: number, active_durables: number, subscribers: number,
 *   consumers: number, connections: number, prepared_transactions: number, dead_letters: number,
 *   stored_messages: number, stored_bytes: number, disk_bytes: number, name: string | null,
 *   sees_everything: boolean, set_aside: number, capacity_bytes: number, free_bytes: number,
 *   last_backup: number | null, links_held: boolean, damaged: boolean }} Overview
 */

/**
 * @typedef {Counts & { kind: Kind, name: string, properties: Record<string, string>,
 *   own_properties: Record<string, string>, consumers: number, durables: number,
 *   subscribers: number, retained: number, retained_bytes: number,
 *   oldest_age_ms: number | null, holds_dead_letters: boolean }} Destination
 */

/** @typedef {{ client_id: string | null, name: string, unrestricted: boolean }} Identity */

/**
 * @typedef {Counts & Identity & { topic: string, selector: string | null, no_local: boolean,
 *   owner: string | null, active: boolean, shared: boolean, consumers: number,
 *   user: string | null, paused: boolean, rewinding: boolean, offline_since: number | null,
 *   dispatched: number, oldest_age_ms: number | null }} Durable
 */

/**
 * @typedef {{ id: string, connection: string, protocol: string, client_id: string | null,
 *   kind: Kind, destination: string, temporary: boolean, durable: string | null,
 *   browser: boolean, selector: string | null, prefetch: number, pending: number,
 *   in_flight: number, enqueued: number, dispatched: number, dequeued: number,
 *   missed: number }} Consumer
 */

/**
 * @typedef {{ id: string, protocol: string, peer: string | null, client_id: string | null,
 *   user: string | null, connected_since: number, consumers: number,
 *   link: string | null }} Connection
 */

/**
 * @typedef {{ xid: string, owner: string | null, prepared_at: number, messages: number,
 *   bytes: number, acks: number, sends_to: string[], receives_from: string[] }} Transaction
 */

/**
 * @typedef {{ name: string, kind: string, addresses: string[], since: number,
 *   state: "connecting" | "up" | "down" | "closed", pending: number, pending_bytes: number,
 *   sent: number,
 *   received: number, last_error: string | null, last_error_at: number | null }} Link
 */

/**
 * @typedef {{ kind: string, name: string | null, client_id: string | null,
 *   unrestricted: boolean, connection?: string | null }} Claimant
 */

/**
 * @typedef {Claimant & { destination: string | null, active: boolean, messages: number,
 *   bytes: number, oldest_age_ms: number | null }} Holder
 */

/**
 * @typedef {{ kind: string, encoding: "none" | "text" | "json" | "base64",
 *   content: string | null, size: number, truncated: boolean, error: string | null }} Body
 */

/**
 * @typedef {{ ref: string, id: string, destination: string, state: string, stored_at: number,
 *   size: number, redeliveries: number, persistent: boolean, priority: number, timestamp: number,
 *   expires: number | null, correlation_id: string | null, type: string | null,
 *   reply_to: string | null, group_id: string | null, group_sequence: number,
 *   user_id: string | null, original_destination: string | null,
 *   properties: Record<string, unknown>, body: Body }} Message
 */

/**
 * @typedef {Claimant & { state: string, redeliveries: number, cause: string | null,
 *   transaction: string | null }} Fate
 */

/**
 * @typedef {{ destination: string, stored_at: number, expires: number | null, live: boolean,
 *   subscriptions: Fate[], truncated: boolean, state: string, deliver_at: number | null,
 *   original_destination: string | null }} Copy
 */

/** @typedef {{ id: string, state: string, copies: Copy[], truncated: boolean }} Trace */

/** @typedef {Kind | "durable" | "set-aside" | "transaction"} Backlog What holds messages. */
/** @typedef {{ purged: number, retained: number, spared: number, durables: number }} Loss */
/** @typedef {{ reasons: { reason: string, messages: number }[] }} Skips */
/** @typedef {{ enqueued: number, dequeued: number, pending: number }} Totals */
/** @typedef {{ interval_ms: number, points: (Totals & { time: number })[] }} History */

/**
 * @typedef {Counts & Identity & { id: number, cause: string, topic: string, selector: string | null,
 *   since: number | null, kept_until: number | null }} SetAside
 */

/**
 * @typedef {{ from: string, to: string, selector: string | null, forward_only: boolean,
 *   configured: boolean, copies: number }} Route
 */

/**
 * @typedef {{ id: number, time: number, user: string | null, address: string | null, action: string,
 *   object: string, count: number | null, error: string | null }} AuditEntry
 */

export {};
