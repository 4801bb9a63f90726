// Sending a message.

import { change } from "../core/api.js";
import { counted } from "../core/format.js";
import { ask } from "../widgets/dialog.js";
import {
  checkField, choiceField, fieldPairs, foldedFields, inputField, linesField,
} from "../widgets/fields.js";

/** @import { Destination } from "../core/types.js" */
/** @import { Answers } from "../widgets/dialog.js" */

const BODY_KINDS = { text: "Text", map: "Map, from a JSON object", base64: "Bytes, from Base64" };

/** @param {Destination} destination */
export function sendMessage({ kind, name }) {
  ask({
    title: `Send to this ${kind}`,
    subject: name,
    fields: [
      linesField("Body", "body", { rows: 5 }),
      linesField("Properties", "properties", { rows: 2, placeholder: "region=EU" },
        "One name=value a line. Numbers, true and false keep their type unless in double quotes."),
      checkField("Persistent", "persistent", { checked: true }),
      foldedFields("Headers and more", fieldPairs(
        choiceField("Kind of body", "kind", BODY_KINDS),
        inputField("Copies", "count", { type: "number", min: 1, max: 100_000, value: 1 }),
        inputField("Priority", "priority", { type: "number", min: 0, max: 9, value: 4 }),
        inputField("Time to live, in seconds", "lifetime", { type: "number", min: 0 }),
        inputField("Correlation ID", "correlation_id"),
        inputField("Type", "type"),
        inputField("Reply to", "reply_to"),
        inputField("Group", "group_id"))),
    ],
    verb: "Send",
    async perform(answers) {
      await change("POST", `${kind}/messages`, { name }, describe(answers));
      return `Sent ${counted(Number(answers.count || 1), "message")} to ${name}.`;
    },
  });
}

/**
 * The request as JSON. Numbers go in as they were typed, since JavaScript's own would round a long
 * and make 10.0 a whole number.
 * @param {Answers} answers
 */
function describe(answers) {
  const headers = ["correlation_id", "type", "reply_to", "group_id"].filter((key) => answers[key]);
  const lines = answers.properties.split("\n").filter((line) => line.trim());
  const fields = JSON.stringify({
    ...Object.fromEntries(headers.map((key) => [key, answers[key]])),
    encoding: answers.kind === "base64" ? answers.kind : undefined,
    persistent: "persistent" in answers,
    count: Number(answers.count || 1),
    priority: answers.priority ? Number(answers.priority) : undefined,
    time_to_live_ms: Number(answers.lifetime) * 1000 || undefined,
  });
  return `{"body":${bodyOf(answers)},"properties":{${lines.map(property)}},${fields.slice(1)}`;
}

/** @param {Answers} answers */
function bodyOf({ kind, body }) {
  if (kind !== "map") return JSON.stringify(kind === "base64" ? body.replace(/\s/g, "") : body);
  if (!body.trimStart().startsWith("{")) throw new Error("the body of a map is a JSON object");
  JSON.parse(body);
  return body;
}

/** @param {string} line */
function property(line) {
  const [, name, text] = /^\s*([^=]*[^=\s])\s*=\s*(.*?)\s*$/.exec(line) ?? [];
  if (!name) throw new Error(`a property is written name=value, which “${line}” is not`);
  // What would not read back the same, such as 007 or more than a long holds, is no number.
  const isLong = /^-?(0|[1-9]\d*)$/.test(text) && BigInt.asIntN(64, BigInt(text)) === BigInt(text);
  const isTyped = isLong || /^(true|false|-?(0|[1-9]\d*)\.\d+)$/.test(text);
  return `${JSON.stringify(name)}:${isTyped ? text : JSON.stringify(text.replace(/^"(.*)"$/, "$1"))}`;
}
