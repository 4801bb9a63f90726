// The broker at a glance.

import { createDurable } from "../actions/durables.js";
import { reload } from "../actions/maintenance.js";
import { addressOf } from "../core/address.js";
import { read } from "../core/api.js";
import { count, counted, duration, size, time } from "../core/format.js";
import { brokerReadings } from "../core/readings.js";
import { charts } from "../widgets/charts.js";
import { outcomeFacts } from "../widgets/counts.js";
import { link } from "../widgets/links.js";
import { badge, button, card, emptiness, facts, figures, sideBySide } from "../widgets/parts.js";
import { table } from "../widgets/table.js";
import { briefHolderColumns, identifyHolder, NOTHING_HELD } from "./store.js";

/** @import { Holder, Listed, Overview } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */

const HOLDERS_SHOWN = 7;

/** @type {Page} */
export async function overviewPage({ overview }) {
  /** @type {Listed<Holder>} */
  const { items: holders } = await read("store", { limit: HOLDERS_SHOWN });
  return {
    title: "Overview",
    badges: [
      overview.problems.length > 0 ? badge("danger", "unhealthy") : badge("good", "healthy"),
      !overview.persistent && badge("warning", "in memory: a restart loses everything"),
    ],
    tools: overview.administrator && button("Reload configuration", reload),
    content: [
      overview.topics + overview.queues + overview.durables === 0 && firstSteps(),
      totals(overview),
      charts(brokerReadings),
      sideBySide(
        card("Who holds the disk", link("All of them", "store"),
          holders.length > 0 ? table(briefHolderColumns(overview), holders, identifyHolder) : NOTHING_HELD),
        card("Broker", null, facts([
          ["Version", overview.version],
          ["Up for", duration(overview.now - overview.started_at)],
          ["Last backup", time(overview.last_backup)],
          ["Enqueued", count(overview.enqueued)],
          ["Dequeued", count(overview.dequeued)],
          ...outcomeFacts(overview),
        ]))),
    ],
  };
}

function firstSteps() {
  return card("First steps", button("Create durable", () => createDurable(), "primary"),
    emptiness("The broker is ready, and holds nothing yet",
      "Point a JMS or STOMP application at it, or register a durable subscription and publish to it:",
      "restante subscribe orders --durable billing --register\nrestante publish orders hello"));
}

/** @param {Overview} overview */
function totals(overview) {
  return figures([
    {
      label: "Pending",
      value: count(overview.pending),
      note: `${size(overview.pending_bytes)}, ${count(overview.in_flight)} in flight`,
      href: addressOf("store"),
    },
    {
      label: "Durables",
      value: count(overview.durables),
      note: `${count(overview.durables - overview.active_durables)} offline`,
      href: addressOf("subscribers"),
    },
    {
      label: "Topics",
      value: count(overview.topics),
      note: `and ${counted(overview.queues, "queue")}`,
      href: addressOf("topics"),
    },
    {
      label: "Connections",
      value: count(overview.connections),
      note: counted(overview.consumers, "consumer"),
      href: overview.sees_everything ? addressOf("connections") : undefined,
    },
    {
      label: "Dead letters",
      value: count(overview.dead_letters),
      note: overview.dead_letters > 0 ? "to replay or purge" : overview.sees_everything
        ? "none waiting" : "none that you may see",
      href: addressOf("dead-letters"),
    },
    {
      label: overview.persistent ? "On disk" : "In memory",
      value: size(overview.disk_bytes),
      note: `${size(overview.stored_bytes)} of messages`,
      href: addressOf("store"),
    },
  ]);
}
