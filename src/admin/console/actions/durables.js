// What an operator can do to a durable subscription.

import { addressOf, currentAddress } from "../core/address.js";
import { change } from "../core/api.js";
import { counted, time } from "../core/format.js";
import { ask, askBeforeDestroying } from "../widgets/dialog.js";
import { checkField, choiceField, fieldPairs, foldedFields, inputField } from "../widgets/fields.js";
import { durableName, identityOf } from "../widgets/links.js";
import { purge } from "./purge.js";

/** @import { Durable } from "../core/types.js" */

const POLICIES = { "": "As configured", "false": "Restricted", "true": "Unrestricted" };
const USUAL_REWIND_MS = 3_600_000;

/** @param {string} [topic] */
export function createDurable(topic) {
  ask({
    title: "Create a durable subscription",
    explanation: "It collects messages from now on, for the application that connects with this " +
      "client ID and name.",
    fields: [
      fieldPairs(
        inputField("Subscription name", "name", { required: true }),
        inputField("Client ID", "client_id", { placeholder: "the name, if left empty" })),
      inputField("Topic", "topic", { required: true, value: topic }),
      inputField("Selector", "selector", { class: "code" }, "The application must use the same one."),
      checkField("No local: leave out what its own connection publishes", "no_local"),
      checkField("On every member of a distributed topic", "every_member"),
      foldedFields("More",
        checkField("Start from the oldest message that the topic retains", "retroactive"),
        choiceField("Client ID policy", "unrestricted", POLICIES)),
    ],
    verb: "Create",
    async perform(answers) {
      /** @type {Durable} */
      const durable = await change("POST", "durables", {}, {
        name: answers.name.trim(),
        client_id: answers.client_id.trim() || undefined,
        topic: answers.topic.trim(),
        selector: answers.selector.trim() || undefined,
        no_local: "no_local" in answers,
        retroactive: "retroactive" in answers,
        every_member: "every_member" in answers,
        unrestricted: answers.unrestricted ? answers.unrestricted === "true" : undefined,
      });
      return `Created durable ${durableName(durable)}.`;
    },
  });
}

/** @param {Durable} durable */
export function purgeDurable(durable) {
  const loss = `${counted(durable.pending, "pending message")}, for this subscription only`;
  purge("durable", identityOf(durable), durableName(durable), loss);
}

/** @param {Durable} durable */
export function deleteDurable(durable) {
  askBeforeDestroying({
    title: "Delete this durable?",
    subject: durableName(durable),
    explanation: `It loses its ${counted(durable.pending, "pending message")}, and collects no ` +
      "more. It cannot be undone.",
    verb: "Delete",
    async perform() {
      await change("DELETE", "durable", identityOf(durable));
      if (currentAddress().page === "durable") location.replace(addressOf("subscribers"));
      return `Deleted durable ${durableName(durable)}.`;
    },
  });
}

/** @param {Durable} durable */
export function pauseOrResume(durable) {
  const verb = durable.paused ? "Resume" : "Pause";
  ask({
    title: `${verb} this durable?`,
    subject: durableName(durable),
    explanation: durable.paused
      ? `Delivery starts again, with ${counted(durable.pending, "pending message")}.`
      : "It keeps collecting messages, but delivers none until you resume it, even after a restart.",
    verb,
    async perform() {
      await change("POST", `durable/${verb.toLowerCase()}`, identityOf(durable));
      return `${verb}d ${durableName(durable)}.`;
    },
  });
}

/**
 * @param {Durable} durable
 * @param {number} now
 */
export function rewindDurable(durable, now) {
  const value = time(now - USUAL_REWIND_MS).replace(" ", "T");
  ask({
    title: "Rewind this durable",
    subject: durableName(durable),
    explanation: "The messages that its topic has retained since this time become pending again, " +
      "even if they were acknowledged.",
    fields: inputField("Back to", "to", { type: "datetime-local", step: 1, required: true, value }),
    verb: "Rewind",
    async perform(answers) {
      const to = new Date(answers.to).getTime();
      await change("POST", "durable/rewind", identityOf(durable), { to });
      return `Rewound ${durableName(durable)} to ${time(to)}.`;
    },
  });
}
