// What has become of one message. The search reads the store, so it runs only when asked.

import { element } from "../core/dom.js";
import { time } from "../core/format.js";
import { readOnce } from "../core/visit.js";
import { claimantLink, link } from "../widgets/links.js";
import { card, emptiness, notice } from "../widgets/parts.js";
import { queryForm } from "../widgets/search.js";
import { stateBadge } from "../widgets/states.js";
import { minor, numberColumn, table, textColumn } from "../widgets/table.js";

/** @import { Copy, Fate, Trace } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Record<string, string | undefined>} */
const MEANINGS = {
  pending: "Waits to be delivered.",
  retained: "The topic keeps it, for a rewind.",
  in_flight: "A consumer holds it, and has not acknowledged it.",
  settled: "Acknowledged, dead-lettered, purged or dropped.",
  expired: "Its time to live ran out.",
  filtered_out: "The selector or no-local left it out.",
  not_subscribed: "The subscription was made later.",
  settled_or_expired: "The store no longer knows which.",
  unknown: "It was settled, or the subscription was made later.",
  consumed: "A consumer acknowledged it.",
  dead_lettered: "It went to the dead letter queue.",
  dropped: "A limit discarded it.",
  purged: "An operator purged it.",
  moved: "An operator moved or replayed it.",
  lost: "Damage on the disk destroyed it.",
};

/** @type {Record<string, string | undefined>} */
const COPY_STATES = {
  staged: "Its transaction has not committed",
  rolled_back: "Its transaction was rolled back",
  deleted: "It was deleted with its destination",
};

/** @type {Column<Fate>[]} */
const COLUMNS = [
  { label: "Subscription", cell: claimantLink },
  minor(textColumn("Kind", "kind")),
  { label: "State", cell: (fate) => stateBadge(stateOf(fate)) },
  {
    label: "Meaning",
    cell: (fate) => fate.transaction
      ? link("A prepared transaction has acknowledged it.", "transaction", { xid: fate.transaction })
      : MEANINGS[fate.cause ?? stateOf(fate)],
  },
  minor(numberColumn("Redeliveries", "redeliveries")),
];

/** @type {Page} */
export async function tracePage({ parameters: { id } }) {
  return {
    title: "Trace",
    tools: queryForm("id", "Message ID", "Trace"),
    content: id
      ? findings(await readOnce("trace", { id }))
      : element("section.card", {}, emptiness("Where is my message?",
        "Enter its JMSMessageID above to see, for each subscription, whether it is pending, in " +
        "flight, settled, expired or filtered out.")),
  };
}

/** @param {Fate} fate */
function stateOf({ kind, state }) {
  return kind === "retention" && state === "pending" ? "retained" : state;
}

/** @param {Trace} trace */
function findings({ copies, truncated }) {
  if (copies.length === 0) {
    return element("section.card", {}, emptiness("The store has no such message",
      "It never arrived, was owed to nobody, or has been settled and compacted away."));
  }
  return [copies.map(copyCard), truncated && notice("info", "There are more copies than these.")];
}

/** @param {Copy} copy */
function copyCard(copy) {
  const { destination, expires, deliver_at: due, original_destination: origin, subscriptions, truncated } =
    copy;
  const details = [
    `Stored ${time(copy.stored_at)}`, origin && `sent to ${origin}`, due && `due ${time(due)}`, expires &&
      `expires ${time(expires)}`,
  ];
  return card(destination, element("span.muted", {}, details.filter(Boolean).join(", ")),
    subscriptions.length > 0
      ? table(COLUMNS, subscriptions, (fate) => `${fate.kind} ${fate.client_id} ${fate.name}`)
      : emptiness(COPY_STATES[copy.state] ?? "No subscription reads this destination now"),
    truncated && notice("info", "There are more subscriptions than these."));
}
