// The dead letter queue, with where and why each letter failed.

import { deleteMessages } from "../actions/messages.js";
import { remove } from "../actions/purge.js";
import { DEAD_LETTER_QUEUE, replay } from "../actions/replay.js";
import { read } from "../core/api.js";
import { count, time } from "../core/format.js";
import { addressLink, claimantLink, link } from "../widgets/links.js";
import { messagesCard } from "../widgets/messages.js";
import { badge, button, card, clipped, emptiness, facts } from "../widgets/parts.js";
import { actionsColumn, minor } from "../widgets/table.js";

/** @import { Destination, Listed, Message } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Column<Message>[]} */
const COLUMNS = [
  minor({ label: "Failed", cell: (letter) => time(letter.stored_at) }),
  minor({ label: "Destination", cell: (letter) => addressLink(letter.original_destination) }),
  { label: "Subscription", cell: failedSubscription },
  { label: "Cause", look: "wide", cell: (letter) => cause(property(letter, "dlqDeliveryFailureCause")) },
];

const NO_LETTERS = emptiness("No dead letters",
  `What a consumer gives up on goes to ${DEAD_LETTER_QUEUE}. Mend the fault, then replay it from here.`);

/** @type {Page} */
export async function deadLettersPage({ parameters: { selector, name: chosen } }) {
  /** @type {Listed<Destination>} */
  const { items: queues } =
    await read("queues", { holds_dead_letters: true, sort: "pending", order: "desc" });
  const name = chosen ?? queues.at(0)?.name ?? DEAD_LETTER_QUEUE;
  const waiting = queues.find((queue) => queue.name === name)?.pending ?? 0;
  const which = selector ? "matching" : "all";
  /** @type {Column<Message>} */
  const actions = actionsColumn(({ id, ref }) => [
    button("Replay", () => replay("Replay this letter?", id, name, { refs: [ref] })),
    button("Delete", () =>
      deleteMessages({ holder: "queue", identity: { name }, which: { refs: [ref] }, subject: id }), "danger"),
  ]);
  return {
    title: "Dead letters",
    badges: waiting > 0 && [badge("warning", count(waiting)), queues.length > 1 && badge("neutral", name)],
    tools: waiting > 0 && [
      button(`Replay ${which}`, () => replay(`Replay ${which} letters?`, selector, name, { selector }),
        "primary"),
      button("Purge all", () => remove({ verb: "Purge", holder: "queue", identity: { name }, subject: name }),
        "danger"),
    ],
    content: [
      queues.length > 1 && card("Dead letter queues", null, facts(queues.map((queue) =>
        [queue.name, link(count(queue.pending), "dead-letters", { name: queue.name })]))),
      await messagesCard("queue", { name }, NO_LETTERS, [...COLUMNS, actions]),
    ],
  };
}

/**
 * The Java client puts its whole redelivery policy before the application's exception.
 * @param {string} text
 */
function cause(text) {
  return clipped(/, cause:(?!null$)(.+)$/s.exec(text)?.[1] ?? text);
}

/** @param {Message} letter */
function failedSubscription(letter) {
  const name = property(letter, "RestanteSubscription");
  if (!name) return clipped(null);
  const unrestricted = property(letter, "RestanteUnrestricted") === "true";
  const client_id = property(letter, "RestanteClientId") || null;
  return claimantLink({ kind: "durable", name, client_id, unrestricted });
}

/**
 * @param {Message} letter
 * @param {string} name
 */
function property({ properties }, name) {
  return String(properties[name] ?? "");
}
