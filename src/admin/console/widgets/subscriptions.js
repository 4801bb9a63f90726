// Lists of durables and consumers, which several pages show.

import { deleteDurable, purgeDurable } from "../actions/durables.js";
import { duration } from "../core/format.js";
import { destinationLink, identityOf, link } from "./links.js";
import { listing } from "./listing.js";
import { badge, button, clipped } from "./parts.js";
import { durableBadges, presenceBadge } from "./states.js";
import {
  actionsColumn, DEQUEUED, DISPATCHED, ENQUEUED, IN_FLIGHT, minor, numberColumn, OLDEST, PENDING,
  PENDING_SIZE, SELECTOR, textColumn,
} from "./table.js";

/** @import { Consumer, Durable } from "../core/types.js" */
/** @import { Listing } from "./listing.js" */
/** @import { Column } from "./table.js" */

/** @type {Column<Durable>} */
export const TOPIC = minor({
  label: "Destination",
  sort: "topic",
  cell: (durable) => destinationLink("topic", durable.topic),
});

/** @type {Column<Durable>} */
export const PRESENCE = { label: "Status", sort: "active", cell: ({ active }) => presenceBadge(active) };

/**
 * @param {number} now
 * @returns {Column<Durable>}
 */
export function offlineColumn(now) {
  return minor({
    label: "Offline for",
    sort: "offline_since",
    sortsBackwards: true,
    look: "number",
    cell: ({ offline_since: since }) => duration(since === null ? null : now - since),
  });
}

/**
 * @param {Omit<Listing<Durable>, "path" | "columns" | "identify">} list
 * @param {Column<Durable>} placeColumn Its topic or, on the topic's own page, its status.
 * @param {Column<Durable>} lastColumn
 */
export function durablesCard(list, placeColumn, lastColumn = OLDEST) {
  /** @type {Column<Durable>[]} */
  const naming = [
    textColumn("Client ID", "client_id"),
    {
      label: "Subscription",
      sort: "name",
      cell: (durable) => [
        link(clipped(durable.name), "durable", identityOf(durable)),
        durableBadges(durable),
      ],
    },
    placeColumn, SELECTOR,
  ];
  /** @type {Column<Durable>[]} */
  const columns = [
    ...naming.map(even), PENDING, PENDING_SIZE, DISPATCHED, ENQUEUED, DEQUEUED, lastColumn,
    minor(actionsColumn((durable) => [
      button("Purge", () => purgeDurable(durable)),
      button("Delete", () => deleteDurable(durable), "danger"),
    ])),
  ];
  return listing({ ...list, path: "durables", columns, identify: (row) => JSON.stringify(identityOf(row)) });
}

/** @type {Column<Consumer>[]} */
const CLIENT = [
  textColumn("Client ID", "client_id"),
  minor({
    label: "Connection",
    cell: ({ protocol, connection: id }) => link(`${id} (${protocol})`, "connection", { id }),
  }),
];

/**
 * @param {Omit<Listing<Consumer>, "columns" | "identify">} list
 * @param {Column<Consumer>[]} clientColumns None on a connection's own page.
 */
export function consumersCard(list, clientColumns = CLIENT) {
  /** @type {Column<Consumer>[]} */
  const naming = [...clientColumns, { label: "Destination", sort: "destination", cell: source }, SELECTOR];
  const columns = [...naming.map(even), PENDING, IN_FLIGHT, DISPATCHED, ENQUEUED, DEQUEUED];
  if (list.path === "subscribers") columns.push(minor(numberColumn("Missed", "missed")));
  return listing({ ...list, columns, identify: (consumer) => consumer.id });
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @returns {Column<Row>}
 */
function even(column) {
  return { ...column, look: "even" };
}

/** @param {Consumer} consumer */
function source({ kind, destination, temporary, durable, browser, client_id }) {
  return [
    temporary ? clipped(destination) : destinationLink(kind, destination),
    temporary && badge("neutral", "temporary"),
    browser && badge("neutral", "browser"),
    durable && [" as ", link(clipped(durable), "durable", { client_id, name: durable })],
  ];
}
