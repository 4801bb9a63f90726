// One topic or queue.

import { deleteDestination, purgeDestination } from "../actions/destinations.js";
import { createDurable } from "../actions/durables.js";
import { editProperties } from "../actions/properties.js";
import { sendMessage } from "../actions/send.js";
import { read } from "../core/api.js";
import { capitalized, counted, size } from "../core/format.js";
import { subjectReadings } from "../core/readings.js";
import { charts } from "../widgets/charts.js";
import { backlogFigures, outcomeFacts } from "../widgets/counts.js";
import { link } from "../widgets/links.js";
import { messagesCard, showMessagesButton } from "../widgets/messages.js";
import { badge, button, card, emptiness, facts, notice, sideBySide } from "../widgets/parts.js";
import { consumersCard, durablesCard, PRESENCE } from "../widgets/subscriptions.js";

/** @import { Destination, Kind } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */

const NO_MESSAGES = {
  topic: emptiness("No messages are kept",
    "A topic keeps a message while a subscription is owed it, or for as long as retain_for says."),
  queue: emptiness("The queue is empty", "Send puts a message in it."),
};

/**
 * @param {Kind} kind
 * @returns {Page}
 */
export function destinationPage(kind) {
  return async ({ parameters: { name }, overview }) => {
    /** @type {Destination} */
    const destination = await read(kind, { name });
    await subjectReadings.record(`${kind}/history`, { name }, overview.now, destination);
    const [messages, ...readers] = await Promise.all([
      messagesCard(kind, { name }, NO_MESSAGES[kind]),
      ...(kind === "topic" ? subscriptionCards(destination) : [queueConsumersCard(destination)]),
    ]);
    return {
      title: destination.name,
      trail: link(`${capitalized(kind)}s`, `${kind}s`),
      tools: [
        button("Send", () => sendMessage(destination), "primary"),
        showMessagesButton(),
        button("Purge", () => purgeDestination(destination)),
        button("Delete", () => deleteDestination(destination), "danger"),
      ],
      content: [
        destination.holds_dead_letters &&
          notice("info", link("Dead letters", "dead-letters", { name }),
            " shows why these failed, and replays them."),
        backlogFigures(destination),
        charts(subjectReadings),
        readers,
        sideBySide(propertiesCard(destination), outcomesCard(destination)),
        messages,
      ],
    };
  };
}

/** @param {Destination} topic */
function subscriptionCards({ name, subscribers }) {
  const query = { topic: name };
  return [
    durablesCard({
      title: "Durable subscriptions",
      query,
      tools: button("Create durable", () => createDurable(name)),
      empty: emptiness("No durable subscriptions",
        "Create one to keep messages for an application that is away."),
    }, PRESENCE),
    subscribers > 0 &&
      consumersCard({ title: "Non-durable subscribers", path: "subscribers", query, empty: null }),
  ];
}

/** @param {Destination} queue */
function queueConsumersCard({ name }) {
  return consumersCard({
    title: "Consumers",
    path: "consumers",
    query: { queue: name },
    empty: emptiness("No consumers", "Messages wait here until an application takes them."),
  });
}

/** @param {Destination} destination */
function propertiesCard(destination) {
  const own = destination.own_properties;
  const entries = Object.entries({ ...own, ...destination.properties });
  return card("Properties", button("Edit", () => editProperties(destination)),
    entries.length > 0
      ? facts(entries.map(([key, value]) =>
        [key, [value, !(key in own) && badge("neutral", "from the file")]]))
      : emptiness("All at their defaults", "Edit sets limits, expiry and more."));
}

/** @param {Destination} destination */
function outcomesCard(destination) {
  const { kind, retained, retained_bytes: bytes } = destination;
  const entries = outcomeFacts(destination);
  if (kind === "topic") entries.push(["Retained", `${counted(retained, "message")}, ${size(bytes)}`]);
  return card("Other outcomes", null, facts(entries));
}
