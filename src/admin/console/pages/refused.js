// Stands in for a page that the broker would not give.

import { Refusal } from "../core/api.js";
import { element } from "../core/dom.js";
import { capitalized } from "../core/format.js";
import { link } from "../widgets/links.js";
import { emptiness } from "../widgets/parts.js";

/** @import { Shown } from "../core/visit.js" */
/** @import { Section } from "../routes.js" */

/** @type {Record<number, string | undefined>} */
const TITLES = { 403: "Not allowed", 404: "Not found" };

/**
 * @param {unknown} error
 * @param {Section} section
 * @returns {Shown}
 */
export function refused(error, section) {
  const status = error instanceof Refusal ? error.status : 0;
  const cause = capitalized(error instanceof Error ? error.message : String(error));
  const advice = link(`Go to ${section.label}`, section.path);
  return {
    title: TITLES[status] ?? "This page cannot be shown",
    content: element("section.card", {}, emptiness(cause, advice)),
  };
}
