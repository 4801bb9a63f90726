// The boxes that narrow what a page shows.

import { amend, currentAddress } from "../core/address.js";
import { element } from "../core/dom.js";
import { forgetAnswer } from "../core/visit.js";
import { firstPages } from "./pager.js";

const TYPING_PAUSE_MS = 150;
let typingTimer = 0;

/** Searches as the operator types. */
export function searchBox() {
  return element("input", {
    ...boxAttributes("search", "Search"),
    oninput: ({ target }) => {
      const box = /** @type {HTMLInputElement} */ (target);
      const address = location.hash;
      clearTimeout(typingTimer);
      typingTimer = setTimeout(() => {
        if (location.hash === address) amend({ ...firstPages(), search: box.value });
      }, TYPING_PAUSE_MS);
    },
  });
}

/**
 * For a question that makes sense only when complete.
 * @param {string} parameter
 * @param {string} placeholder
 * @param {string} verb
 */
export function queryForm(parameter, placeholder, verb) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    forgetAnswer();
    amend({ ...firstPages(), [parameter]: String(form.get(parameter)).trim() });
  };
  return element("form.query", { onsubmit },
    element("input.code", boxAttributes(parameter, placeholder)),
    element("button", {}, verb));
}

/**
 * @param {string} name
 * @param {string} placeholder
 */
function boxAttributes(name, placeholder) {
  return {
    name,
    placeholder,
    "type": "search",
    "value": currentAddress().parameters[name],
    "aria-label": placeholder,
    "aria-keyshortcuts": "/",
    "autocomplete": "off",
    "spellcheck": "false",
  };
}
