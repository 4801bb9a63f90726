// Editing a destination's properties.

import { change } from "../core/api.js";
import { ask } from "../widgets/dialog.js";
import { choiceField, fieldPairs, inputField } from "../widgets/fields.js";

/** @import { Destination, Kind } from "../core/types.js" */
/** @import { Answers } from "../widgets/dialog.js" */

/** @type {{ key: string, example?: string, hint?: string, choices?: string[], only?: Kind }[]} */
const PROPERTIES = [
  { key: "max_messages", example: "10000" },
  { key: "max_bytes", example: "100MB" },
  { key: "overflow", choices: ["reject_incoming", "discard_oldest", "block"] },
  { key: "block_timeout", example: "10sec" },
  { key: "max_deliveries", example: "5",
    hint: "A Java client's own retries do not count: its maximumRedeliveries bounds those." },
  { key: "redelivery_delay", example: "1sec" },
  { key: "redelivery_backoff", example: "2" },
  { key: "dead_letter_queue", example: "DLQ.{destination}" },
  { key: "remove_unused_after", example: "7day" },
  { key: "exclusive", choices: ["true", "false"], only: "queue" },
  { key: "time_to_live", example: "30min" },
  { key: "on_expiry", choices: ["discard", "log", "dead_letter"] },
  { key: "retain_for", example: "1day", only: "topic" },
  { key: "retain_bytes", example: "1GB", only: "topic" },
  { key: "remove_offline_after", example: "30day", only: "topic" },
  { key: "distributed", choices: ["replicated", "partitioned"], only: "topic" },
  { key: "priorities", choices: ["true", "false"] },
];

/**
 * @param {Kind} kind
 * @param {Record<string, string | undefined>} own
 */
export function propertyFields(kind, own = {}) {
  const applicable = PROPERTIES.filter(({ only }) => (only ?? kind) === kind);
  return fieldPairs(applicable.map(({ key, example, hint, choices }) => {
    const value = own[key];
    if (!choices) return inputField(key, key, { value, placeholder: `such as ${example}` }, hint);
    const options = Object.fromEntries([...choices, value ?? ""].map((choice) => [choice, choice]));
    return choiceField(key, key, { ...options, "": "as configured" }, value ?? "");
  }));
}

/** @param {Answers} answers */
export function givenProperties(answers) {
  const entries = PROPERTIES.map(({ key }) => [key, answers[key]?.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

/** @param {Destination} destination */
export function editProperties({ kind, name, own_properties: own }) {
  ask({
    title: "Edit properties",
    subject: name,
    explanation: "What you set here is kept across restarts, and wins over the configuration file. " +
      "discard_oldest and remove_offline_after can delete backlogs as soon as you save. " +
      "time_to_live spares what is there already.",
    fields: propertyFields(kind, own),
    verb: "Save",
    async perform(answers) {
      const touched =
        PROPERTIES.filter(({ key }) => key in answers && answers[key].trim() !== (own[key] ?? ""));
      const properties = Object.fromEntries(touched.map(({ key }) => [key, answers[key].trim() || null]));
      await change("PATCH", kind, { name }, { properties });
      return "Saved the properties.";
    },
  });
}
