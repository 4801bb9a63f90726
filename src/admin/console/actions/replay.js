// Giving dead letters back.

import { change } from "../core/api.js";
import { capitalized, counted } from "../core/format.js";
import { ask } from "../widgets/dialog.js";
import { toast } from "../widgets/toast.js";
import { outcome } from "./messages.js";

/** @import { Skips } from "../core/types.js" */

export const DEAD_LETTER_QUEUE = "ActiveMQ.DLQ";

/**
 * @param {string} title
 * @param {string | undefined} subject
 * @param {string} queue
 * @param {{ refs?: string[], selector?: string }} which With neither, every letter.
 */
export async function replay(title, subject, queue, which) {
  /** @type {(dry_run: boolean) => Promise<Skips & { replayed: number }>} */
  const request = (dry_run) => change("POST", "dead-letters/replay", { queue, dry_run }, which);
  const preview = await request(true).catch((error) => toast(capitalized(error.message)));
  if (!preview) return;
  ask({
    title,
    subject,
    explanation: `This replays ${counted(preview.replayed, "letter")}. ` +
      "A letter goes back to the durable or queue that failed it, and to no other.",
    verb: "Replay",
    async perform() {
      const answer = await request(false);
      return outcome(`Replayed ${counted(answer.replayed, "letter")}`, answer);
    },
  });
}
