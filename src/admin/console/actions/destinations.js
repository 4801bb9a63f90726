// Creating, purging and deleting topics and queues.

import { addressOf, currentAddress } from "../core/address.js";
import { change } from "../core/api.js";
import { counted } from "../core/format.js";
import { ask, askBeforeDestroying } from "../widgets/dialog.js";
import { foldedFields, inputField } from "../widgets/fields.js";
import { givenProperties, propertyFields } from "./properties.js";
import { purge } from "./purge.js";

/** @import { Destination, Kind } from "../core/types.js" */

/** @param {Kind} kind */
export function createDestination(kind) {
  ask({
    title: `Create a ${kind}`,
    fields: [
      inputField("Name", "name", { required: true }, "Words joined by dots, such as orders.eu"),
      foldedFields("Properties", propertyFields(kind)),
    ],
    verb: "Create",
    async perform(answers) {
      const name = answers.name.trim();
      await change("POST", `${kind}s`, {}, { name, properties: givenProperties(answers) });
      return `Created ${kind} ${name}.`;
    },
  });
}

/** @param {Destination} destination */
export function purgeDestination({ kind, name, pending }) {
  const scope = kind === "topic" ? ", for every subscription, and whatever the topic retains" : "";
  purge(kind, { name }, name, counted(pending, "pending message") + scope);
}

/** @param {Destination} destination */
export function deleteDestination({ kind, name, pending, durables }) {
  const subscriptions = kind === "topic" ? `${counted(durables, "durable subscription")} and ` : "";
  askBeforeDestroying({
    title: `Delete this ${kind}?`,
    subject: name,
    explanation: `This also deletes its ${subscriptions}${counted(pending, "pending message")}. ` +
      "It cannot be undone.",
    verb: "Delete",
    async perform() {
      await change("DELETE", kind, { name });
      if (currentAddress().page === kind) location.replace(addressOf(`${kind}s`));
      return `Deleted ${kind} ${name}.`;
    },
  });
}
