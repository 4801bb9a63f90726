// Prepared XA transactions, which wait for their transaction manager or for an operator.

import { change } from "../core/api.js";
import { counted, size, time } from "../core/format.js";
import { askBeforeDestroying } from "../widgets/dialog.js";
import { link } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { idEnding, messagesCard } from "../widgets/messages.js";
import { button, clipped, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { actionsColumn, minor, numberColumn } from "../widgets/table.js";

/** @import { Transaction } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

const OUTCOMES = {
  commit: { verb: "Commit", done: "Committed", sent: "published", acknowledged: "settled" },
  rollback: { verb: "Roll back", done: "Rolled back", sent: "discarded", acknowledged: "undone" },
};

/** @type {Column<Transaction>[]} */
const COLUMNS = [
  { label: "XID", sort: "xid", cell: ({ xid }) => link(idEnding(xid), "transaction", { xid }) },
  minor({ label: "Sends to", cell: (row) => clipped(row.sends_to.join(", ")) }),
  minor({ label: "Receives from", cell: (row) => clipped(row.receives_from.join(", ")) }),
  minor({ label: "Owner", cell: ({ owner }) => clipped(owner) }),
  minor({ label: "Prepared", sort: "prepared_at", cell: (row) => time(row.prepared_at) }),
  minor(numberColumn("Sent", "messages")),
  minor(numberColumn("Size", "bytes", size)),
  minor(numberColumn("Acknowledged", "acks")),
  actionsColumn((transaction) => [
    button("Commit", () => resolve(transaction, "commit")),
    button("Roll back", () => resolve(transaction, "rollback"), "danger"),
  ]),
];

/** @type {Page} */
export async function transactionsPage() {
  return {
    title: "Transactions",
    tools: searchBox(),
    content: await listing({
      title: "Prepared XA transactions",
      path: "transactions",
      columns: COLUMNS,
      identify: (transaction) => transaction.xid,
      empty: emptiness("No transaction is in doubt",
        "If a transaction manager fails after the prepare, commit or roll back its transactions here."),
    }),
  };
}

/**
 * @param {Transaction} transaction
 * @param {keyof OUTCOMES} outcome
 */
function resolve({ xid, messages, acks }, outcome) {
  const { verb, done, sent, acknowledged } = OUTCOMES[outcome];
  askBeforeDestroying({
    title: `${verb} this transaction?`,
    subject: xid,
    explanation: `${counted(messages, "message")} will be ${sent}, and ${counted(acks, "acknowledgement")} ` +
      `${acknowledged}. Decide as its transaction manager did, or the other resources will disagree.`,
    verb,
    async perform() {
      await change("POST", `transaction/${outcome}`, { xid });
      return `${done} the transaction.`;
    },
  });
}

/** @type {Page} */
export async function transactionPage({ parameters: { xid } }) {
  return {
    title: String(xid),
    trail: link("Transactions", "transactions", { search: xid }),
    content: await messagesCard("transaction", { xid }, emptiness("It has sent no message")),
  };
}
