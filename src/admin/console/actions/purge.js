// Discarding what a destination or a subscription holds.

import { change } from "../core/api.js";
import { capitalized, counted } from "../core/format.js";
import { askBeforeDestroying } from "../widgets/dialog.js";
import { toast } from "../widgets/toast.js";

/** @import { Backlog, Loss, Query } from "../core/types.js" */

/** What may arrive while the dialog is open, beyond a tenth more, before the broker refuses. */
const LEEWAY = 10;

/**
 * @typedef {object} Removal
 * @property {"Purge" | "Delete"} verb
 * @property {Backlog} holder
 * @property {Query} identity
 * @property {string} subject
 * @property {() => void} [afterwards]
 */

/**
 * Shows what would go now, as the broker counts it, and then what went.
 * @param {Removal} removal
 */
export async function remove({ verb, holder, identity, subject, afterwards }) {
  /** @type {(query: Query) => Promise<Loss>} */
  const request = (query) => verb === "Purge"
    ? change("POST", `${holder}/purge`, { ...identity, ...query })
    : change("DELETE", holder, { ...identity, ...query });
  const loss = await request({ dry_run: true }).catch((error) => toast(capitalized(error.message)));
  if (!loss) return;
  const spared = loss.spared > 0 ? ` It leaves ${counted(loss.spared, "message")} in flight.` : "";
  askBeforeDestroying({
    title: `${verb} this ${holder === "set-aside" ? "backlog" : holder}?`,
    subject,
    explanation: `This discards ${describe(loss, "pending message")}.${spared} It cannot be undone.`,
    verb,
    async perform() {
      const gone = await request({ at_most: Math.ceil((loss.purged + loss.retained) * 1.1) + LEEWAY });
      afterwards?.();
      const went = describe(gone, "message");
      return verb === "Purge" ? `Purged ${went}.` : `Deleted ${holder} ${subject}, with ${went}.`;
    },
  });
}

/**
 * @param {Loss} loss
 * @param {string} noun
 */
function describe({ purged, retained, durables }, noun) {
  const parts = [
    durables > 0 ? counted(durables, "durable subscription") : "",
    counted(purged, noun),
    retained > 0 ? counted(retained, "retained message") : "",
  ];
  return new Intl.ListFormat("en").format(parts.filter(Boolean));
}
