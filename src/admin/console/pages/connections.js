// Who is connected, and what each connection consumes.

import { change } from "../core/api.js";
import { time } from "../core/format.js";
import { askBeforeDestroying } from "../widgets/dialog.js";
import { link } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { button, emptiness } from "../widgets/parts.js";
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
  numberColumn("Consumers", "consumers"),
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
export async function connectionPage({ parameters: { id = "" } }) {
  return {
    title: `Connection ${id}`,
    trail: link("Connections", "connections"),
    content: await consumersCard({
      title: "Consumers",
      path: "consumers",
      query: { connection: id },
      empty: emptiness("No consumers", "The connection only publishes, or it has closed."),
    }),
  };
}

/** @param {Connection} connection */
function close({ id, client_id, peer }) {
  askBeforeDestroying({
    title: `Close connection ${id}?`,
    subject: [client_id, peer].filter(Boolean).join(" from "),
    explanation: "Its open transactions roll back, and its non-durable subscriptions and temporary " +
      "destinations end. What it holds of durables and queues is delivered again. The client may reconnect.",
    verb: "Close",
    async perform() {
      await change("DELETE", "connection", { id });
      return `Closed connection ${id}.`;
    },
  });
}
