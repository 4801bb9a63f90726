// Who is connected, and what each connection consumes.

import { leave } from "../core/address.js";
import { change, read } from "../core/api.js";
import { time } from "../core/format.js";
import { askBeforeDestroying } from "../widgets/dialog.js";
import { link } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { button, card, emptiness, facts } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { consumersCard } from "../widgets/subscriptions.js";
import { actionsColumn, minor, numberColumn, textColumn } from "../widgets/table.js";

/** @import { Connection } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Column<Connection>[]} */
const COLUMNS = [
  { label: "ID", sort: "id", cell: ({ id }) => link(id, "connection", { id }) },
  textColumn("Client ID", "client_id"),
  minor(textColumn("User", "user")),
  minor(textColumn("Protocol", "protocol")),
  minor(textColumn("Address", "peer")),
  minor({ label: "Connected", sort: "connected_since", cell: (row) => time(row.connected_since) }),
  minor(numberColumn("Consumers", "consumers")),
  actionsColumn((connection) => button("Close", () => close(connection), "danger")),
];

/** @type {Page} */
export async function connectionsPage() {
  return {
    title: "Connections",
    tools: searchBox(),
    content: await listing({
      title: "All connections",
      path: "connections",
      columns: COLUMNS,
      identify: (connection) => connection.id,
      empty: emptiness("Nobody is connected",
        "Point a JMS or STOMP application at the broker's client port, or try:",
        "restante subscribe orders"),
    }),
  };
}

/** @type {Page} */
export async function connectionPage({ parameters: { id } }) {
  /** @type {Connection} */
  const connection = await read("connection", { id });
  return {
    title: `Connection ${connection.id}`,
    trail: link("Connections", "connections"),
    tools: button("Close", () => close(connection), "danger"),
    content: [
      card("Client", null, facts([
        ["Client ID", connection.client_id],
        ["User", connection.user],
        ["Protocol", connection.protocol],
        ["Address", connection.peer],
        ["Link", connection.link],
        ["Connected", time(connection.connected_since)],
      ])),
      await consumersCard({
        title: "Consumers",
        path: "consumers",
        query: { connection: id },
        empty: emptiness("No consumers", "This connection subscribes to nothing."),
      }, []),
    ],
  };
}

/** @param {Connection} connection */
function close({ id, client_id, peer, connected_since }) {
  askBeforeDestroying({
    title: `Close connection ${id}?`,
    subject: [client_id, peer].filter(Boolean).join(" from "),
    explanation: "Its open transactions roll back, and its non-durable subscriptions and temporary " +
      "destinations end. What it holds of durables and queues is delivered again. The client may reconnect.",
    verb: "Close",
    async perform() {
      await change("DELETE", "connection", { id, connected_since });
      leave("connection", "connections");
      return `Closed connection ${id}.`;
    },
  });
}
