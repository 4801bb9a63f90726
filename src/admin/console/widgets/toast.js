// Says briefly what came of an action.

import { landmark } from "../core/dom.js";

const SHOWN_MS = 6000;

/** @param {string} text */
export function toast(text) {
  const note = document.createElement("p");
  note.textContent = text;
  landmark("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), SHOWN_MS);
}
