// Creating, purging and deleting topics and queues.

import { leave } from "../core/address.js";
import { change } from "../core/api.js";
import { ask } from "../widgets/dialog.js";
import { foldedFields, inputField } from "../widgets/fields.js";
import { givenProperties, propertyFields } from "./properties.js";
import { remove } from "./purge.js";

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
      /** @type {Destination} */
      const { name } = await change("POST", `${kind}s`, {},
        { name: answers.name.trim(), properties: givenProperties(answers) });
      return `Created ${kind} ${name}.`;
    },
  });
}

/** @param {Destination} destination */
export function purgeDestination({ kind, name }) {
  remove({ verb: "Purge", holder: kind, identity: { name }, subject: name });
}

/** @param {Destination} destination */
export function deleteDestination({ kind, name }) {
  remove({ verb: "Delete", holder: kind, identity: { name }, subject: name, afterwards: () =>
    leave(kind, `${kind}s`) });
}
