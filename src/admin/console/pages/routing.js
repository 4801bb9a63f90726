// The routes that copy messages from one destination to another.

import { change } from "../core/api.js";
import { yesOrNo } from "../core/format.js";
import { ask, askBeforeDestroying } from "../widgets/dialog.js";
import { checkField, inputField } from "../widgets/fields.js";
import { listing } from "../widgets/listing.js";
import { badge, button, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { actionsColumn, minor, numberColumn, SELECTOR, textColumn } from "../widgets/table.js";

/** @import { Route } from "../core/types.js" */
/** @import { Page } from "../core/visit.js" */
/** @import { Column } from "../widgets/table.js" */

/** @type {Column<Route>[]} */
const COLUMNS = [
  textColumn("From", "from"),
  textColumn("To", "to"),
  SELECTOR,
  minor({ label: "Forward only", cell: (route) => yesOrNo(route.forward_only) }),
  minor(numberColumn("Copies", "copies")),
  actionsColumn((route) => route.configured
    ? badge("neutral", "from the file")
    : button("Delete", () => deleteRoute(route), "danger")),
];

/** @type {Page} */
export async function routesPage() {
  return {
    title: "Routes",
    tools: [searchBox(), button("Create route", createRoute, "primary")],
    content: await listing({
      title: "All routes",
      path: "routes",
      columns: COLUMNS,
      identify: ({ from, to, selector }) => JSON.stringify([from, to, selector]),
      empty: emptiness("No routes",
        "A route copies what is sent to one destination to another, in the same step."),
    }),
  };
}

function createRoute() {
  ask({
    title: "Create a route",
    fields: [
      inputField("From", "from", { required: true, placeholder: "topic://orders.>" }),
      inputField("To", "to", { required: true, placeholder: "queue://archive" }),
      inputField("Selector", "selector", { class: "code" }),
      checkField("Forward only: the source keeps nothing that this route takes", "forward_only"),
    ],
    verb: "Create",
    async perform(answers) {
      await change("POST", "routes", {}, { ...answers, forward_only: "forward_only" in answers });
      return "Created the route.";
    },
  });
}

/** @param {Route} route */
function deleteRoute({ from, to }) {
  askBeforeDestroying({
    title: "Delete this route?",
    subject: `${from} to ${to}`,
    explanation: "The copies that it has made stay.",
    verb: "Delete",
    async perform() {
      await change("DELETE", "route", { from, to });
      return "Deleted the route.";
    },
  });
}
