// Who changed what, and who was refused.

import { count, time } from "../core/format.js";
import { listing } from "../widgets/listing.js";
import { clipped, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { minor, textColumn } from "../widgets/table.js";

/** @import { AuditEntry } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Column<AuditEntry>[]} */
const COLUMNS = [
  { label: "Time", sort: "time", cell: (entry) => time(entry.time) },
  textColumn("User", "user"),
  minor({ label: "Address", cell: (entry) => clipped(entry.address) }),
  textColumn("Action", "action"),
  { label: "Object", look: "wide", cell: (entry) => clipped(entry.object) },
  minor({ label: "Count", sort: "count", look: "number", cell: (entry) => entry.count !== null &&
    count(entry.count) }),
  minor({ label: "Error", cell: (entry) => clipped(entry.error) }),
];

/** @type {Page} */
export async function auditPage() {
  return {
    title: "Audit",
    tools: searchBox(),
    content: await listing({
      title: "Audit trail",
      path: "audit",
      query: { order: "desc" },
      columns: COLUMNS,
      identify: ({ id }) => String(id),
      empty: emptiness("Nothing has been recorded",
        "Changes, resets, unsubscribes and refusals appear here."),
    }),
  };
}
