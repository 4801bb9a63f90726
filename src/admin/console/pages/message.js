// One message, as it was when the page was opened. It stays readable after it is consumed.

import { capitalized, count, size, time, yesOrNo } from "../core/format.js";
import { readOnce } from "../core/visit.js";
import { bodyCard } from "../widgets/body.js";
import { addressLink, durableName, link } from "../widgets/links.js";
import { card, clipped, emptiness, facts, sideBySide } from "../widgets/parts.js";
import { stateBadge } from "../widgets/states.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Kind, Message } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */

/**
 * @param {Kind | "durable"} holder
 * @returns {Page}
 */
export function messagePage(holder) {
  const section = holder === "durable" ? "subscribers" : `${holder}s`;
  return async ({ parameters: { client_id, name, unrestricted, ref, as } }) => {
    const identity = { client_id, name, unrestricted };
    /** @type {Message} */
    const message = await readOnce(`${holder}/message`, { ...identity, ref });
    return {
      title: message.id,
      badges: stateBadge(message.state),
      trail: [
        link(capitalized(section), section),
        link(clipped(holder === "durable" ? durableName(identity) : String(name)), holder, identity),
      ],
      tools: link("Trace this message", "trace", { id: message.id }),
      content: [sideBySide(headersCard(message), propertiesCard(message)), bodyCard(message.body, as)],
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
