// The links to other brokers: whether each is up, what waits for it, and what last went wrong.

import { element } from "../core/dom.js";
import { NOTHING, time } from "../core/format.js";
import { listing } from "../widgets/listing.js";
import { badge, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { PENDING, PENDING_SIZE, minor, numberColumn, textColumn } from "../widgets/table.js";

/** @import { Link } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Tone } from "../widgets/parts.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Record<Link["state"], Tone>} */
const TONES = { connecting: "neutral", up: "good", down: "danger" };

/** @type {Column<Link>[]} */
const COLUMNS = [
  textColumn("Name", "name"),
  minor(textColumn("Kind", "kind")),
  { label: "State", sort: "state", cell: ({ state }) => badge(TONES[state], state) },
  minor({ label: "Since", sort: "since", cell: ({ since }) => time(since) }),
  PENDING,
  PENDING_SIZE,
  minor(numberColumn("Sent", "sent")),
  minor(numberColumn("Received", "received")),
  { label: "Last error", cell: (row) => element("bdi.wrapped", {}, row.last_error ?? NOTHING) },
  minor({ label: "At", cell: (row) => time(row.last_error_at) }),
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
