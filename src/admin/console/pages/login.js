// Stands in for every page until the operator has logged in.

import { refresh } from "../core/address.js";
import { logIn } from "../core/api.js";
import { element } from "../core/dom.js";
import { capitalized } from "../core/format.js";
import { inputField } from "../widgets/fields.js";
import { notice } from "../widgets/parts.js";

/** @import { Shown } from "../core/visit.js" */

let problem = "";

/** @returns {Shown} */
export function loginPage() {
  return {
    title: "Log in",
    content: element("form.card.login", { onsubmit },
      element("div.fields", {},
        inputField("User", "user", { required: true, autocomplete: "username" }),
        inputField("Password", "password", { type: "password", autocomplete: "current-password" })),
      element("div", { role: "alert" }, problem && notice("danger", problem)),
      element("button.filled.primary", {}, "Log in")),
  };
}

/** @param {Event} event */
async function onsubmit(event) {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  problem = await logIn(String(form.get("user")), String(form.get("password")))
    .then(() => "", (error) => capitalized(error.message));
  refresh();
}
