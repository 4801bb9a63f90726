// Discarding what waits for a destination or a durable.

import { change } from "../core/api.js";
import { counted } from "../core/format.js";
import { askBeforeDestroying } from "../widgets/dialog.js";

/** @import { Kind, Query } from "../core/types.js" */

/**
 * @param {Kind | "durable"} holder
 * @param {Query} identity
 * @param {string} subject
 * @param {string} loss What goes, in words.
 */
export function purge(holder, identity, subject, loss) {
  askBeforeDestroying({
    title: `Purge this ${holder}?`,
    subject,
    explanation: `This discards ${loss}. Messages in flight stay with their consumers. ` +
      "It cannot be undone.",
    verb: "Purge",
    async perform() {
      /** @type {{ purged: number }} */
      const { purged } = await change("POST", `${holder}/purge`, identity);
      return `Purged ${counted(purged, "message")}.`;
    },
  });
}
