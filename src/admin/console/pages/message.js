// One message, as it was when the page was opened. It stays readable after it is consumed.

import { deleteMessages, moveMessages } from "../actions/messages.js";
import { download } from "../core/api.js";
import { capitalized, count, size, time, yesOrNo } from "../core/format.js";
import { readOnce } from "../core/visit.js";
import { bodyCard } from "../widgets/body.js";
import { addressLink, durableName, link } from "../widgets/links.js";
import { button, card, clipped, emptiness, facts, sideBySide } from "../widgets/parts.js";
import { stateBadge } from "../widgets/states.js";
import { toast } from "../widgets/toast.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Backlog, Message } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */

/**
 * @param {Backlog} holder
 * @returns {Page}
 */
export function messagePage(holder) {
  const section = holder === "durable" ? "subscribers" : `${holder}s`;
  return async ({ parameters: { client_id, name, unrestricted, id, xid, ref, as } }) => {
    const identity = { client_id, name, unrestricted, id, xid };
    /** @type {Message} */
    const message = await readOnce(`${holder}/message`, { ...identity, ref });
    const choice = { holder, identity, which: { refs: [message.ref] }, subject: message.id };
    const fileName = message.body.kind === "text" ? "message.txt" : "message.bin";
    const save = () => download(`${holder}/message/body`, { ...identity, ref }, fileName)
      .catch((error) => toast(capitalized(error.message)));
    return {
      title: message.id,
      badges: stateBadge(message.state),
      trail: [
        link(capitalized(section), section),
        link(clipped(holder === "durable" ? durableName(identity) : String(name ?? id ?? xid)), holder,
          identity),
      ],
      tools: [
        link("Trace this message", "trace", { id: message.id }),
        holder !== "transaction" && [
          button("Move or copy", () => moveMessages(choice)),
          button("Delete", () => deleteMessages(choice), "danger"),
        ],
      ],
      content: [sideBySide(headersCard(message), propertiesCard(message)), bodyCard(message.body, as, save)],
    };
  };
}

/** @param {Message} message */
function headersCard(message) {
  /** @type {[string, Content][]} */
  const headers = [
    ["Destination", addressLink(message.destination)],
    ["Original destination", message.original_destination && addressLink(message.original_destination)],
    ["Sent", time(message.timestamp)],
    ["Stored", `${time(message.stored_at)}, in ${size(message.size)}`],
    ["Expires", message.expires ? time(message.expires) : "Never"],
    ["Persistent", yesOrNo(message.persistent)],
    ["Priority", count(message.priority)],
    ["Redeliveries", count(message.redeliveries)],
    ["Correlation ID", message.correlation_id],
    ["Type", message.type],
    ["Reply to", message.reply_to],
    ["Group", message.group_id && `${message.group_id}, number ${message.group_sequence}`],
    ["User", message.user_id],
  ];
  return card("Headers", null, facts(headers.filter(([, value]) => value)));
}

/** @param {Message} message */
function propertiesCard({ properties }) {
  const entries = Object.entries(properties);
  return card("Properties", null, entries.length > 0
    ? facts(entries.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]))
    : emptiness("The message has no properties"));
}
