// The links to other brokers: whether each is up, what waits for it, and what last went wrong.

import { element } from "../core/dom.js";
import { time } from "../core/format.js";
import { listing } from "../widgets/listing.js";
import { badge, clipped, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { PENDING, PENDING_SIZE, minor, numberColumn, textColumn } from "../widgets/table.js";

/** @import { Link } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Tone } from "../widgets/parts.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Record<Link["state"], Tone>} */
const TONES = { connecting: "neutral", closed: "warning", up: "good", down: "danger" };

/** @type {Column<Link>[]} */
const COLUMNS = [
  {
    label: "Name",
    sort: "name",
    cell: (row) => [clipped(row.name), row.state !== "up" && element("div.narrow", {}, lastError(row))],
  },
  minor(textColumn("Kind", "kind")),
  minor({ label: "Address", cell: ({ addresses }) => clipped(addresses.join(", ")) }),
  { label: "State", sort: "state", cell: ({ state }) => badge(TONES[state], state) },
  minor({ label: "Since", sort: "since", cell: ({ since }) => time(since) }),
  PENDING,
  PENDING_SIZE,
  minor(numberColumn("Sent", "sent")),
  minor(numberColumn("Received", "received")),
  minor({ label: "Last error", cell: lastError }),
];

/** @type {Page} */
export async function linksPage() {
  return {
    title: "Links",
    tools: searchBox(),
    content: await listing({
      title: "Links to other brokers",
      path: "links",
      columns: COLUMNS,
      identify: (link) => `${link.kind} ${link.name}`,
      empty: emptiness("This broker stands alone",
        "To link it to others, add a [[peer]], a [[bridge]] or a [backbone] to its config file."),
    }),
  };
}

/**
 * Faded once the link is up again.
 * @param {Link} link
 */
function lastError({ state, last_error: error, last_error_at: at }) {
  if (error === null) return clipped(null);
  return element("div.wrapped", { class: state === "up" && "muted" },
    element("bdi", {}, error), element("div", {}, element("small", {}, time(at))));
}
