// Deleting, moving and copying messages.

import { change } from "../core/api.js";
import { capitalized, count, counted } from "../core/format.js";
import { ask, askBeforeDestroying } from "../widgets/dialog.js";
import { choiceField, fieldPairs, inputField } from "../widgets/fields.js";
import { toast } from "../widgets/toast.js";

/** @import { Backlog, Query, Skips } from "../core/types.js" */

/**
 * @typedef {object} Choice
 * @property {Backlog} holder
 * @property {Query} identity
 * @property {{ refs: string[] } | { selector: string }} which
 * @property {string} subject
 */

const DONE = { delete: "Deleted", move: "Moved", copy: "Copied" };

/**
 * @param {keyof DONE} action
 * @param {Choice} choice
 * @param {object} [to]
 */
async function transfer(action, { holder, identity, which }, to) {
  /** @type {Skips & { messages: number }} */
  const answer = await change("POST", `${holder}/messages/${action}`, identity, { ...which, to });
  return outcome(`${DONE[action]} ${counted(answer.messages, "message")}`, answer);
}

/**
 * The sentence for an action that left nothing. For one that did, it throws, and names every reason.
 * @param {string} done
 * @param {Skips} answer
 */
export function outcome(done, { reasons }) {
  if (reasons.length === 0) return `${done}.`;
  const left = reasons.map(({ messages, reason }) => `${count(messages)}: ${reason}`);
  throw new Error(`${done} and left ${left.join("; and ")}`);
}

/** @param {Choice} choice */
export async function deleteMessages(choice) {
  /** @type {{ messages: number } | void} */
  const preview = await change("POST", `${choice.holder}/messages/delete`,
    { ...choice.identity, dry_run: true }, choice.which)
    .catch((error) => toast(capitalized(error.message)));
  if (!preview) return;
  askBeforeDestroying({
    title: `Delete ${counted(preview.messages, "message")}?`,
    subject: choice.subject,
    explanation: "It cannot be undone.",
    verb: "Delete",
    perform: () => transfer("delete", choice),
  });
}

/** @param {Choice} choice */
export function moveMessages(choice) {
  ask({
    title: "Move or copy",
    subject: choice.subject,
    fields: fieldPairs(
      choiceField("Action", "action", { move: "Move", copy: "Copy" }),
      choiceField("To a", "kind", { queue: "Queue", durable: "Durable subscription" }),
      inputField("Name", "name", { required: true }),
      inputField("Client ID", "client_id", { placeholder: "for a durable" })),
    verb: "Go ahead",
    perform({ action, kind, name, client_id }) {
      const to = kind === "queue"
        ? { queue: name } : { durable: { name, client_id: client_id || undefined } };
      return transfer(action === "copy" ? "copy" : "move", choice, to);
    },
  });
}
