// Light or dark: as the system has it, until the operator chooses.

import { element } from "../core/dom.js";

const STORAGE_KEY = "restante-theme";
const root = document.documentElement;

export function restoreTheme() {
  withStorage((storage) => (root.dataset.theme = storage.getItem(STORAGE_KEY) ?? ""));
}

export function themeButton() {
  const label = "Switch between light and dark";
  return element("button.quiet.icon", { "title": label, "aria-label": label, "onclick": toggle },
    element("svg", { viewBox: "0 0 16 16" },
      element("circle", { cx: 8, cy: 8, r: 6.5, fill: "none", stroke: "currentColor" }),
      element("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" })));
}

function toggle() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  const choice = other === system ? "" : other;
  root.dataset.theme = choice;
  withStorage((storage) => storage.setItem(STORAGE_KEY, choice));
}

/** @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // The browser blocks site data, so the choice lasts as long as the tab.
  }
}
