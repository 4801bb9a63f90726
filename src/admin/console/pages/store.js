// Who holds how much of the disk.

import { element } from "../core/dom.js";
import { count, size } from "../core/format.js";
import { claimantLink } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { badge, emptiness, figures } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { presenceBadge } from "../widgets/states.js";
import { minor, numberColumn, OLDEST, textColumn } from "../widgets/table.js";

/** @import { Holder, Overview } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

export const NOTHING_HELD = emptiness("Nothing is held",
  "A subscription or a queue appears here while messages wait for it.");

/** @type {Page} */
export async function storePage({ overview }) {
  const [holder, ...amounts] = briefHolderColumns(overview);
  /** @type {Column<Holder>[]} */
  const columns = [
    holder,
    minor(textColumn("Destination", "destination")),
    OLDEST,
    ...amounts,
  ];
  return {
    title: "Store",
    tools: searchBox(),
    content: [
      figures([
        { label: overview.persistent ? "On disk" : "In memory", value: size(overview.disk_bytes) },
        { label: "Messages", value: count(overview.stored_messages) },
        { label: "Their size", value: size(overview.stored_bytes) },
        { label: "Free", value: size(overview.free_bytes), note: `of ${size(overview.capacity_bytes)}` },
      ]),
      await listing({
        title: "Who holds the disk",
        path: "store",
        query: { sort: "bytes", order: "desc" },
        columns,
        identify: identifyHolder,
        empty: NOTHING_HELD,
        tools: element("span.muted.minor", {}, "A message is stored once, so shares can overlap."),
      }),
    ],
  };
}

/**
 * @param {Overview} overview
 * @returns {Column<Holder>[]}
 */
export function briefHolderColumns({ stored_bytes: whole }) {
  return [
    {
      label: "Holder",
      sort: "name",
      cell: (holder) => [
        claimantLink(holder),
        holder.kind === "durable" ? presenceBadge(holder.active) : badge("neutral", holder.kind),
      ],
    },
    minor(numberColumn("Messages", "messages")),
    numberColumn("Size", "bytes", size),
    minor({ label: "Share", cell: ({ bytes }) => share(Math.min(100, (100 * bytes) / (whole || 1))) }),
  ];
}

/** @param {Holder} holder */
export function identifyHolder({ kind, name, client_id, unrestricted, destination, connection }) {
  return JSON.stringify([kind, name, client_id, unrestricted, destination, connection]);
}

/** @param {number} percent */
function share(percent) {
  return element("span.share", {},
    element("svg", { "aria-hidden": "true" }, element("rect", { width: `${percent}%`, height: "100%" })),
    `${Math.round(percent)}%`);
}
