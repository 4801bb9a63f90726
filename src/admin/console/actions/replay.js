// Giving dead letters back.

import { change } from "../core/api.js";
import { count, counted } from "../core/format.js";
import { ask } from "../widgets/dialog.js";

export const DEAD_LETTER_QUEUE = "ActiveMQ.DLQ";

/**
 * @param {string} title
 * @param {string | undefined} subject
 * @param {{ refs?: string[], selector?: string }} which With neither, every letter.
 */
export function replay(title, subject, which) {
  ask({
    title,
    subject,
    explanation: "A letter goes back to the durable or queue that failed it, and to no other.",
    verb: "Replay",
    async perform() {
      /** @type {{ replayed: number, skipped: number, reason: string | null }} */
      const { replayed, skipped, reason } = await change("POST", "dead-letters/replay", {}, which);
      const outcome = `Replayed ${counted(replayed, "letter")}`;
      if (skipped > 0) throw new Error(`${outcome} and left ${count(skipped)}: ${reason}`);
      return `${outcome}.`;
    },
  });
}
