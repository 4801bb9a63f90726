// The broker keeps only totals. The charts' history is the readings that this tab has taken.

/** @typedef {{ at: number, enqueued: number, dequeued: number, pending: number }} Reading */

export const LONGEST_SPAN_MS = 10 * 60_000;
/** Rates over shorter gaps are mostly noise. */
const SHORTEST_GAP_MS = 900;

export class Readings {
  /** @type {Reading[]} */
  taken = [];
  subject = "";

  /**
   * @param {string} subject What the counts are of. Another subject starts afresh.
   * @param {number} at The broker's time.
   * @param {Omit<Reading, "at">} counts
   */
  record(subject, at, { enqueued, dequeued, pending }) {
    const earlier = subject === this.subject ? this.taken : [];
    this.subject = subject;
    this.taken = earlier.filter((old) => old.at <= at && at - old.at <= LONGEST_SPAN_MS);
    if (at - (this.taken.at(-1)?.at ?? 0) >= SHORTEST_GAP_MS) {
      this.taken.push({ at, enqueued, dequeued, pending });
    }
  }

  /**
   * Per second. A total falls when a destination is deleted, which is no negative rate.
   * @param {"enqueued" | "dequeued"} total
   */
  rates(total) {
    return this.taken.slice(1).map((reading, index) => {
      const before = this.taken[index];
      const gained = Math.max(0, reading[total] - before[total]);
      return { at: reading.at, value: (gained * 1000) / (reading.at - before.at) };
    });
  }

  backlog() {
    return this.taken.map(({ at, pending }) => ({ at, value: pending }));
  }
}

/** Of the whole broker, taken on every page. */
export const brokerReadings = new Readings();
/** Of the destination or durable that was shown last. */
export const subjectReadings = new Readings();
