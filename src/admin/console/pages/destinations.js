// The list of topics, and that of queues.

import { createDestination, deleteDestination, purgeDestination } from "../actions/destinations.js";
import { DEAD_LETTER_QUEUE } from "../actions/replay.js";
import { sendMessage } from "../actions/send.js";
import { capitalized } from "../core/format.js";
import { link } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { badge, button, clipped, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import {
  actionsColumn, DEQUEUED, ENQUEUED, IN_FLIGHT, minor, numberColumn, OLDEST, PENDING, PENDING_SIZE,
} from "../widgets/table.js";

/** @import { Destination, Kind } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/**
 * @param {Kind} kind
 * @returns {Page}
 */
export function destinationsPage(kind) {
  return async () => ({
    title: `${capitalized(kind)}s`,
    tools: [searchBox(), button(`Create ${kind}`, () => createDestination(kind), "primary")],
    content: await listing({
      title: `All ${kind}s`,
      path: `${kind}s`,
      columns: columns(kind),
      identify: (destination) => destination.name,
      empty: emptiness(`No ${kind}s yet`,
        `Create one above, or just use it: a ${kind} appears with its first message or consumer.`,
        `restante publish ${kind === "queue" ? "/queue/jobs" : "orders"} hello`),
    }),
  });
}

/**
 * @param {Kind} kind
 * @returns {Column<Destination>[]}
 */
function columns(kind) {
  return [
    {
      label: "Name",
      sort: "name",
      cell: ({ name }) => [
        link(clipped(name), kind, { name }),
        kind === "queue" && name === DEAD_LETTER_QUEUE &&
          link(badge("warning", "dead letters"), "dead-letters"),
      ],
    },
    numberColumn("Consumers", "consumers"),
    ...(kind === "topic" ? [minor(numberColumn("Durables", "durables"))] : []),
    PENDING, PENDING_SIZE, IN_FLIGHT, OLDEST, ENQUEUED, DEQUEUED,
    minor(actionsColumn((destination) => [
      button("Send", () => sendMessage(destination)),
      button("Purge", () => purgeDestination(destination)),
      button("Delete", () => deleteDestination(destination), "danger"),
    ])),
  ];
}
