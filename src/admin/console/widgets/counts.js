// The counts that destinations and durables share.

import { count, duration, size } from "../core/format.js";
import { figures } from "./parts.js";

/** @import { Counts } from "../core/types.js" */

/** @param {Counts & { oldest_age_ms: number | null }} counts */
export function backlogFigures(counts) {
  return figures([
    { label: "Pending", value: count(counts.pending) },
    { label: "Size", value: size(counts.pending_bytes) },
    { label: "In flight", value: count(counts.in_flight) },
    { label: "Oldest", value: duration(counts.oldest_age_ms) },
    { label: "Enqueued", value: count(counts.enqueued) },
    { label: "Dequeued", value: count(counts.dequeued) },
  ]);
}

/**
 * The ways in which messages left without an acknowledgement.
 * @param {Counts} counts
 * @returns {[string, string][]}
 */
export function outcomeFacts(counts) {
  return [
    ["Expired", count(counts.expired)],
    ["Dropped by a limit", count(counts.dropped)],
    ["Purged", count(counts.purged)],
    ["Moved", count(counts.moved)],
    ["Dead-lettered", count(counts.dead_lettered)],
    ["Lost to disk damage", count(counts.lost)],
  ];
}
