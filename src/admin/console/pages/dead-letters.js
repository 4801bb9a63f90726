// The dead letter queue, with where and why each letter failed.

import { purge } from "../actions/purge.js";
import { DEAD_LETTER_QUEUE, replay } from "../actions/replay.js";
import { count, counted, time } from "../core/format.js";
import { addressLink, claimantLink } from "../widgets/links.js";
import { messagesCard } from "../widgets/messages.js";
import { badge, button, clipped, emptiness } from "../widgets/parts.js";
import { actionsColumn, minor } from "../widgets/table.js";

/** @import { Message } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Column<Message>[]} */
const COLUMNS = [
  minor({ label: "Failed", cell: (letter) => time(letter.stored_at) }),
  minor({ label: "Destination", cell: (letter) => addressLink(letter.original_destination) }),
  minor({ label: "Subscription", cell: failedSubscription }),
  { label: "Cause", look: "wide", cell: (letter) => clipped(property(letter, "dlqDeliveryFailureCause")) },
  actionsColumn(({ id, ref }) => button("Replay", () => replay("Replay this letter?", id, { refs: [ref] }))),
];

const NO_LETTERS = emptiness("No dead letters",
  `What a consumer gives up on goes to ${DEAD_LETTER_QUEUE}. Mend the fault, then replay it from here.`);

/** @type {Page} */
export async function deadLettersPage({ parameters: { selector }, overview }) {
  const queue = { name: DEAD_LETTER_QUEUE };
  const waiting = overview.dead_letters;
  const which = selector ? "matching" : "all";
  return {
    title: "Dead letters",
    badges: waiting > 0 && badge("warning", count(waiting)),
    tools: waiting > 0 && [
      button(`Replay ${which}`, () => replay(`Replay ${which} letters?`, selector, { selector }), "primary"),
      button("Purge all", () => purge("queue", queue, queue.name, counted(waiting, "dead letter")), "danger"),
    ],
    content: await messagesCard("queue", queue, NO_LETTERS, COLUMNS),
  };
}

/** @param {Message} letter */
function failedSubscription(letter) {
  const name = property(letter, "RestanteSubscription");
  if (!name) return clipped(null);
  const unrestricted = property(letter, "RestanteUnrestricted") === "true";
  const client_id = property(letter, "RestanteClientId");
  return claimantLink({ kind: "durable", name, client_id, unrestricted });
}

/**
 * @param {Message} letter
 * @param {string} name
 */
function property({ properties }, name) {
  return String(properties[name] ?? "");
}
