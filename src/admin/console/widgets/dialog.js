// Every change to the broker goes through a dialog, which stays open if the broker refuses.

import { refresh } from "../core/address.js";
import { element, render } from "../core/dom.js";
import { capitalized } from "../core/format.js";
import { button, notice } from "./parts.js";
import { toast } from "./toast.js";

/** @import { Content } from "../core/dom.js" */
/** @typedef {Record<string, string>} Answers By field name. A box that is not ticked is absent. */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} [subject] The name of what is acted on.
 * @property {string} [explanation]
 * @property {Content} [fields]
 * @property {string} verb On the button that goes ahead.
 * @property {(answers: Answers) => Promise<string | void>} perform Gives what to tell the operator.
 */

/**
 * Starts in the first field.
 * @param {Question} question
 */
export function ask(question) {
  open(question, "primary");
}

/**
 * For what cannot be undone. It starts on Cancel, so that a stray Enter destroys nothing.
 * @param {Omit<Question, "fields">} question
 */
export function askBeforeDestroying(question) {
  open(question, "danger");
}

/**
 * @param {Question} question
 * @param {"primary" | "danger"} look
 */
function open({ title, subject, explanation, fields, verb, perform }, look) {
  // Some questions wait for a count from the broker, and a second click can come before it.
  document.querySelectorAll("dialog").forEach((earlier) => earlier.close());
  const dialog = document.createElement("dialog");
  let isWorking = false;

  /** @param {string} [problem] */
  const show = (problem) => render(dialog, element("form", { onsubmit },
    element("h2", {}, title),
    subject && element("bdi.subject", {}, subject),
    explanation && element("p", {}, explanation),
    fields && element("div.fields", {}, fields),
    element("div", { key: "problem", role: "alert" }, problem && notice("danger", problem)),
    element("footer", {},
      button("Cancel", () => dialog.close()),
      element("button.filled", { "class": look, "aria-disabled": isWorking && "true" }, verb))));

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isWorking) return;
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    isWorking = true;
    show();
    try {
      const outcome = await perform(/** @type {Answers} */ (Object.fromEntries(form)));
      if (outcome) toast(outcome);
      dialog.close();
    } catch (error) {
      const problem = capitalized(/** @type {Error} */ (error).message);
      isWorking = false;
      if (dialog.open) show(problem);
      else toast(problem);
    }
    refresh();
  }

  show();
  dialog.ariaLabel = title;
  // The browser cannot point out an invalid field while it is folded away.
  dialog.addEventListener("invalid", (event) => {
    /** @type {Element} */ (event.target).closest("details")?.setAttribute("open", "");
  }, true);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
