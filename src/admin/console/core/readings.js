// What the charts show: the broker's own history, and then the readings that this tab takes.

import { read, Refusal } from "./api.js";

/** @import { History, Query, Totals } from "./types.js" */

/** @typedef {Totals & { at: number, afterGap?: boolean }} Reading */

export const LONGEST_SPAN_MS = 60 * 60_000;
/** Rates over shorter gaps are mostly noise. */
const SHORTEST_GAP_MS = 900;
/** Nothing is known of a longer time between two of this tab's readings. */
const LONGEST_GAP_MS = 12_000;
/** Readings older than this are thinned out to the spacing below. */
const DETAILED_MS = 120_000;
const COARSE_GAP_MS = 9000;

export class Readings {
  /** @type {Reading[]} */
  taken = [];
  subject = "";

  /**
   * Another subject starts afresh, from its history.
   * @param {string} path Of its history in the API.
   * @param {Query} query
   * @param {number} at The broker's time.
   * @param {Totals} counts
   */
  async record(path, query, at, { enqueued, dequeued, pending }) {
    const subject = JSON.stringify([path, query]);
    const isNew = subject !== this.subject;
    const earlier = isNew ? await history(path, query, at) : this.taken;
    this.subject = subject;
    this.taken = [];
    for (const old of earlier.filter((old) => old.at <= at && at - old.at <= LONGEST_SPAN_MS)) {
      const spacing = old.at - (this.taken.at(-1)?.at ?? 0);
      if (old.afterGap || at - old.at < DETAILED_MS || spacing >= COARSE_GAP_MS) this.taken.push(old);
    }
    const gap = at - (this.taken.at(-1)?.at ?? 0);
    if (gap >= SHORTEST_GAP_MS) this.taken.push({ at, enqueued, dequeued, pending,
      afterGap: gap > LONGEST_GAP_MS });
  }

  /**
   * Per second. It is null across a gap.
   * @param {"enqueued" | "dequeued"} total
   */
  rates(total) {
    return this.taken.slice(1).map((reading, index) => {
      const before = this.taken[index];
      const rate = (Math.max(0, reading[total] - before[total]) * 1000) / (reading.at - before.at);
      return { at: reading.at, value: reading.afterGap ? null : rate };
    });
  }

  backlog() {
    return this.taken.flatMap(({ at, pending, afterGap }, index) =>
      [...(afterGap && index > 0 ? [{ at, value: null }] : []), { at, value: pending }]);
  }
}

/**
 * The broker takes a reading only after a change, so each one holds until just before the next.
 * @param {string} path
 * @param {Query} query
 * @param {number} now
 * @returns {Promise<Reading[]>}
 */
async function history(path, query, now) {
  try {
    /** @type {History} */
    const { points, interval_ms: interval } = await read(path, query);
    return points.flatMap((point, index) => {
      const heldUntil = (points[index + 1]?.time ?? now) - interval;
      return [point.time, ...(heldUntil - point.time > interval / 10 ? [heldUntil] : [])].map((at) =>
        ({ ...point, at }));
    });
  } catch (error) {
    // The whole broker's history is not for a user who may see only a part of it.
    if (error instanceof Refusal) return [];
    throw error;
  }
}

/** Of the whole broker, taken on every page. */
export const brokerReadings = new Readings();
/** Of the destination or durable that was shown last. */
export const subjectReadings = new Readings();
