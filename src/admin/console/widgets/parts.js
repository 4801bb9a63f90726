// The small pieces that pages are made of.

import { element } from "../core/dom.js";
import { NOTHING } from "../core/format.js";

/** @import { Content } from "../core/dom.js" */
/** @typedef {"good" | "neutral" | "info" | "warning" | "danger"} Tone */

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {"primary" | "danger" | "skip"} [look]
 */
export function button(label, onclick, look) {
  return element("button", { type: "button", class: look, onclick }, label);
}

/**
 * @param {Tone} tone
 * @param {string} label
 */
export function badge(tone, label) {
  return element("span.badge", { class: tone }, label);
}

/**
 * @param {Tone} tone
 * @param {Content[]} content
 */
export function notice(tone, ...content) {
  return element("p.notice", { class: tone }, content);
}

/**
 * A user's text on one line: cut to fit, and unable to turn the direction of its neighbours.
 * @param {string | null} text
 * @param {"code"} [look]
 */
export function clipped(text, look) {
  if (!text) return element("span.muted", {}, NOTHING);
  // Names that start alike differ at the end, so it stays. Splitting could reorder other scripts.
  const [, start, end] = /^([ -~]{12,})([ -~]{10})$/.exec(text) ?? [];
  return start
    ? element("bdi.clipped.split", { class: look, title: text },
      element("span", {}, start), element("span", {}, end))
    : element("bdi.clipped", { class: look, title: text }, text);
}

/**
 * @param {string} title
 * @param {Content} tools Beside the title.
 * @param {Content[]} content
 */
export function card(title, tools, ...content) {
  return element("section.card", { "key": title, "aria-label": title },
    element("header", {}, element("h2", {}, title), element("div.tools", {}, tools)),
    content);
}

/** @param {Content[]} cards */
export function sideBySide(...cards) {
  return element("div.side-by-side", {}, cards);
}

/**
 * Stands where there is nothing to show, and says what to do next.
 * @param {string} headline
 * @param {Content} [advice]
 * @param {string} [command]
 */
export function emptiness(headline, advice, command) {
  return element("div.empty", {},
    element("strong", {}, headline),
    advice && element("p", {}, advice),
    command && element("code", {}, command));
}

/** @param {[label: string, value: Content][]} entries */
export function facts(entries) {
  return element("dl.facts", {}, entries.map(([label, value]) =>
    element("div", { key: label }, element("dt", {}, label), element("dd", {}, value || NOTHING))));
}

/** @param {{ label: string, value: string, note?: string, href?: string }[]} entries */
export function figures(entries) {
  return element("div.figures", {}, entries.map(({ label, value, note, href }) =>
    element(href ? "a.figure" : "div.figure", { key: label, href },
      element("span", {}, label), element("strong", {}, value), element("small", {}, note))));
}
