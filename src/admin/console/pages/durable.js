// One durable subscription, with the messages that it is owed.

import {
  deleteDurable, editDurable, pauseOrResume, purgeDurable, rewindDurable,
} from "../actions/durables.js";
import { read } from "../core/api.js";
import { count, time, yesOrNo } from "../core/format.js";
import { subjectReadings } from "../core/readings.js";
import { charts } from "../widgets/charts.js";
import { backlogFigures, outcomeFacts } from "../widgets/counts.js";
import { destinationLink, durableName, identityOf, link } from "../widgets/links.js";
import { messagesCard, showMessagesButton } from "../widgets/messages.js";
import { button, card, emptiness, facts, sideBySide } from "../widgets/parts.js";
import { durableBadges, presenceBadge } from "../widgets/states.js";

/** @import { Durable } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */

/** @type {Page} */
export async function durablePage({ parameters: { client_id, name, unrestricted }, overview }) {
  /** @type {Durable} */
  const durable = await read("durable", { client_id, name, unrestricted });
  const identity = identityOf(durable);
  await subjectReadings.record("durable/history", identity, overview.now, durable);
  return {
    title: durableName(durable),
    badges: [presenceBadge(durable.active), durableBadges(durable)],
    trail: [link("Subscribers", "subscribers"), destinationLink("topic", durable.topic)],
    tools: [
      showMessagesButton(),
      button(durable.paused ? "Resume" : "Pause", () => pauseOrResume(durable)),
      button("Rewind", () => rewindDurable(durable, overview.now)),
      button("Purge", () => purgeDurable(durable)),
      button("Delete", () => deleteDurable(durable), "danger"),
    ],
    content: [
      backlogFigures(durable),
      charts(subjectReadings),
      sideBySide(subscriptionCard(durable), card("Other outcomes", null, facts(outcomeFacts(durable)))),
      await messagesCard("durable", identity, emptiness("Nothing is pending",
        "What is published to its topic waits here until it is acknowledged.")),
    ],
  };
}

/** @param {Durable} durable */
function subscriptionCard(durable) {
  const { active, consumers, user, client_id: search } = durable;
  return card("Subscription", button("Edit", () => editDurable(durable)), facts([
    ["Topic", destinationLink("topic", durable.topic)],
    ["Selector", durable.selector],
    ["No local", yesOrNo(durable.no_local)],
    ["Shared", yesOrNo(durable.shared)],
    ["Owner", durable.owner],
    active
      ? ["Consumers", [link(count(consumers), "connections", { search }), user && `, as ${user}`]]
      : ["Offline since", time(durable.offline_since)],
  ]));
}
