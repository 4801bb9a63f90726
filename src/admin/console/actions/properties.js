// Editing a destination's properties.

import { change } from "../core/api.js";
import { ask } from "../widgets/dialog.js";
import { choiceField, fieldPairs, inputField } from "../widgets/fields.js";

/** @import { Destination, Kind } from "../core/types.js" */
/** @import { Answers } from "../widgets/dialog.js" */

/** @type {{ key: string, example?: string, choices?: string[], only?: Kind }[]} */
const PROPERTIES = [
  { key: "max_messages", example: "10000" },
  { key: "max_bytes", example: "100MB" },
  { key: "overflow", choices: ["reject_incoming", "discard_oldest"] },
  { key: "max_deliveries", example: "5" },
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
  return fieldPairs(applicable.map(({ key, example, choices }) => {
    const value = own[key];
    if (!choices) return inputField(key, key, { value, placeholder: `such as ${example}` });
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
      "A limit or an expiry can discard messages.",
    fields: propertyFields(kind, own),
    verb: "Save",
    async perform(answers) {
      const cleared = PROPERTIES.filter(({ key }) => key in own).map(({ key }) => [key, null]);
      const properties = { ...Object.fromEntries(cleared), ...givenProperties(answers) };
      await change("PATCH", kind, { name }, { properties });
      return "Saved the properties.";
    },
  });
}
