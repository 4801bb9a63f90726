// What an operator can do to a durable subscription.

import { leave } from "../core/address.js";
import { change } from "../core/api.js";
import { counted, time } from "../core/format.js";
import { ask } from "../widgets/dialog.js";
import { checkField, choiceField, fieldPairs, foldedFields, inputField } from "../widgets/fields.js";
import { durableName, identityOf } from "../widgets/links.js";
import { remove } from "./purge.js";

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
      inputField("Topic", "topic", { required: true, value: topic },
        "A topic that does not exist is created."),
      inputField("Selector", "selector", { class: "code" }, "The application must use the same one."),
      checkField("No local: leave out what its own connection publishes", "no_local"),
      checkField("On every member of a distributed topic", "every_member"),
      foldedFields("More",
        checkField("Start from the oldest message that the topic retains", "retroactive"),
        checkField("Shared: several consumers divide its messages", "shared"),
        checkField("Global: shared, and without a client ID", "global"),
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
        shared: "shared" in answers,
        global: "global" in answers,
        every_member: "every_member" in answers,
        unrestricted: answers.unrestricted ? answers.unrestricted === "true" : undefined,
      });
      return `Created durable ${durableName(durable)}.`;
    },
  });
}

/** @param {Durable} durable */
export function purgeDurable(durable) {
  remove({ verb: "Purge", holder: "durable", identity: identityOf(durable), subject: durableName(durable) });
}

/** @param {Durable} durable */
export function deleteDurable(durable) {
  const afterwards = () => leave("durable", "subscribers");
  remove({ verb: "Delete", holder: "durable", identity: identityOf(durable), subject: durableName(durable),
    afterwards });
}

/** @param {Durable} durable */
export function editDurable(durable) {
  const before = { selector: durable.selector ?? "", owner: durable.owner ?? "" };
  ask({
    title: "Edit this durable",
    subject: durableName(durable),
    explanation: "It keeps its backlog. The application has to subscribe with the new selector.",
    fields: [
      inputField("Selector", "selector", { class: "code", value: before.selector }),
      inputField("Owner", "owner", { value: before.owner }),
    ],
    verb: "Save",
    async perform(answers) {
      const touched = Object.entries(before).filter(([key, value]) => answers[key] !== value);
      await change("PATCH", "durable", identityOf(durable),
        Object.fromEntries(touched.map(([key]) => [key, answers[key]])));
      return `Saved ${durableName(durable)}.`;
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
    verb: "Count",
    async perform(answers) {
      const to = new Date(answers.to).getTime();
      confirmRewind(durable, to,
        await change("POST", "durable/rewind", { ...identityOf(durable), dry_run: true }, { to }));
    },
  });
}

/**
 * @param {Durable} durable
 * @param {number} to
 * @param {{ rewound: number, earliest: number | null, over_limit: boolean }} preview
 */
function confirmRewind(durable, to, { rewound, earliest, over_limit }) {
  const reach = earliest && earliest > to ? ` The topic retains nothing from before ${time(earliest)}.` : "";
  const limit = over_limit ? " The backlog will be over its topic's limit." : "";
  ask({
    title: "Rewind this durable?",
    subject: durableName(durable),
    explanation: `This brings back ${counted(rewound, "message")}.${reach}${limit}`,
    verb: "Rewind",
    async perform() {
      /** @type {{ rewound: number }} */
      const outcome = await change("POST", "durable/rewind", identityOf(durable), { to });
      return `Rewound ${durableName(durable)}: ${counted(outcome.rewound, "message")} came back.`;
    },
  });
}
