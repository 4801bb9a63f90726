// The backlogs that a reset, or a setting that has gone, would otherwise have destroyed.

import { remove } from "../actions/purge.js";
import { leave } from "../core/address.js";
import { change, read } from "../core/api.js";
import { counted, time } from "../core/format.js";
import { ask } from "../widgets/dialog.js";
import { durableName, link } from "../widgets/links.js";
import { listing } from "../widgets/listing.js";
import { messagesCard } from "../widgets/messages.js";
import { button, clipped, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { actionsColumn, minor, PENDING, SELECTOR } from "../widgets/table.js";

/** @import { SetAside } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Record<string, string | undefined>} */
const CAUSES = {
  reset: "The durable was reset or removed",
  orphaned_link: "Its link is no longer configured",
  orphaned_retention: "Retention is no longer configured",
};

/** @type {Column<SetAside>[]} */
const COLUMNS = [
  { label: "Backlog", sort: "id", cell: (row) => link(clipped(titleOf(row)), "set-aside", { id: row.id }) },
  minor({ label: "Cause", cell: ({ cause }) => CAUSES[cause] }),
  minor({ label: "Topic", cell: ({ topic }) => clipped(topic) }),
  SELECTOR,
  PENDING,
  minor({ label: "Kept until", cell: (row) => time(row.kept_until) }),
  actionsColumn(actions),
];

/** @type {Page} */
export async function setAsidesPage() {
  return {
    title: "Set aside",
    tools: searchBox(),
    content: await listing({
      title: "Set-aside backlogs",
      path: "set-asides",
      columns: COLUMNS,
      identify: ({ id }) => String(id),
      empty: emptiness("Nothing is set aside",
        "When an application changes its durable's topic or selector, the old backlog waits here."),
    }),
  };
}

/** @type {Page} */
export async function setAsidePage({ parameters: { id } }) {
  /** @type {SetAside} */
  const backlog = await read("set-aside", { id });
  return {
    title: titleOf(backlog),
    trail: link("Set aside", "set-asides"),
    tools: actions(backlog),
    content: await messagesCard("set-aside", { id }, emptiness("It holds no message")),
  };
}

/** @param {SetAside} backlog */
function titleOf(backlog) {
  return backlog.name ? durableName(backlog) : backlog.topic;
}

/** @param {SetAside} backlog */
function actions(backlog) {
  const [identity, subject] = [{ id: backlog.id }, titleOf(backlog)];
  const afterwards = () => leave("set-aside", "set-asides");
  const restore = () => ask({
    title: "Restore this backlog?",
    subject,
    explanation: `The durable is owed ${counted(backlog.pending, "message")} again.`,
    verb: "Restore",
    async perform() {
      await change("POST", "set-aside/restore", identity);
      afterwards();
      return `Restored the backlog of ${subject}.`;
    },
  });
  return [
    backlog.cause === "reset" && button("Restore", restore),
    button("Delete", () => remove({ verb: "Delete", holder: "set-aside", identity, subject, afterwards }),
      "danger"),
  ];
}
