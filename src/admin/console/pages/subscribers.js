// Everything that reads a topic: durables with and without a consumer, and the non-durable.

import { createDurable } from "../actions/durables.js";
import { button, emptiness } from "../widgets/parts.js";
import { searchBox } from "../widgets/search.js";
import { consumersCard, durablesCard, offlineColumn, TOPIC } from "../widgets/subscriptions.js";

/** @import { Page } from "../core/visit.js" */

/** @type {Page} */
export async function subscribersPage({ overview }) {
  return {
    title: "Subscribers",
    tools: [searchBox(), button("Create durable", () => createDurable(), "primary")],
    content: await Promise.all([
      durablesCard({
        title: "Active durable",
        id: "active",
        query: { active: true },
        empty: emptiness("No durable has a consumer",
          "Start an application that subscribes with a client ID and a subscription name."),
      }, TOPIC),
      durablesCard({
        title: "Offline durable",
        id: "offline",
        query: { active: false },
        empty: emptiness("No durable is offline",
          "Create one above to collect messages before its application first starts."),
      }, TOPIC, offlineColumn(overview.now)),
      consumersCard({
        title: "Non-durable",
        path: "subscribers",
        empty: emptiness("No non-durable subscribers", "They are listed for as long as they are connected."),
      }),
    ]),
  };
}
