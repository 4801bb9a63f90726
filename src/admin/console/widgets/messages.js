// Browses the messages of a destination or a durable, without consuming them.

import { deleteMessages, moveMessages } from "../actions/messages.js";
import { currentAddress } from "../core/address.js";
import { read, Refusal } from "../core/api.js";
import { element } from "../core/dom.js";
import { capitalized, size, time } from "../core/format.js";
import { preview } from "./body.js";
import { link } from "./links.js";
import { pager } from "./pager.js";
import { button, card, clipped, emptiness, notice } from "./parts.js";
import { queryForm } from "./search.js";
import { stateBadge } from "./states.js";
import { minor, numberColumn, table } from "./table.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Backlog, Listed, Message, Query } from "../core/types.js" */
/** @import { Column } from "./table.js" */

const PAGE_ROWS = 25;

/** @type {Column<Message>[]} */
const USUAL_COLUMNS = [
  minor({ label: "Stored", cell: (message) => time(message.stored_at) }),
  minor({ label: "State", cell: (message) => stateBadge(message.state) }),
  minor(numberColumn("Priority", "priority")),
  minor(numberColumn("Redeliveries", "redeliveries")),
  minor(numberColumn("Size", "size", size)),
  { label: "Body", look: "wide", cell: (message) => clipped(preview(message.body), "code") },
];

/**
 * @param {Backlog} holder
 * @param {Query} identity
 * @param {Content} empty
 * @param {Column<Message>[]} columns After the message's ID.
 */
export async function messagesCard(holder, identity, empty, columns = USUAL_COLUMNS) {
  const { selector, "messages.next": next } = currentAddress().parameters;
  const filter = queryForm("selector", "Selector, such as region = 'EU'", "Filter");
  /** @type {Listed<Message>} */
  let listed;
  try {
    listed = await read(`${holder}/messages`, { ...identity, selector, next, limit: PAGE_ROWS });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return card("Messages", filter,
      error.status === 404 ? empty : notice("danger", capitalized(error.message)),
      pager("messages.next", null));
  }
  /** @type {Column<Message>} */
  const idColumn = {
    label: "Message ID",
    cell: ({ id, ref }) => link(idEnding(id), `${holder}/message`, { ...identity, ref }),
  };
  const nothing = listed.next ? emptiness("No match so far", "Next searches further.")
    : next ? emptiness("No more messages")
      : selector ? emptiness("No message matches the selector") : empty;
  const matching = selector && listed.items.length > 0 && holder !== "transaction" && [
    button("Move matching", () => moveMessages({ holder, identity, which: { selector }, subject: selector })),
    button("Delete matching", () =>
      deleteMessages({ holder, identity, which: { selector }, subject: selector }), "danger"),
  ];
  return card("Messages", [filter, matching],
    listed.items.length > 0 ? table([idColumn, ...columns], listed.items, ({ ref }) => ref) : nothing,
    pager("messages.next", listed.next));
}

/** Jumps to the card, which is the last on its page. */
export function showMessagesButton() {
  return button("Show messages", () => {
    const messages = /** @type {HTMLElement} */ (document.querySelector(".card[aria-label=Messages]"));
    messages.scrollIntoView();
    messages.querySelector("input")?.focus({ preventScroll: true });
  });
}

/**
 * Cut at the start, since one producer's IDs differ only at the end.
 * @param {string} id
 */
export function idEnding(id) {
  return element("span.clipped.code.ending", { title: id }, element("bdi", {}, id));
}
