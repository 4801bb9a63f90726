// What a page is given, and what it gives back.

import { read } from "./api.js";

/** @import { Content } from "./dom.js" */
/** @import { Overview, Query } from "./types.js" */

/**
 * @typedef {object} Visit
 * @property {Record<string, string | undefined>} parameters From the address.
 * @property {Overview} overview Just read.
 */

/**
 * @typedef {object} Shown
 * @property {string} title
 * @property {Content} [badges] Beside the title.
 * @property {Content} [trail] Links to what the page belongs to.
 * @property {Content} [tools] Search and buttons.
 * @property {Content} content
 */

/**
 * Called again for every update.
 * @typedef {(visit: Visit) => Promise<Shown>} Page
 */

/** @type {{ request: string, answer: unknown } | null} */
let kept = null;

/**
 * Like `read`, for what is too costly to ask again at every update.
 * @template Answer
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<Answer>}
 */
export async function readOnce(path, query) {
  const request = JSON.stringify([path, query]);
  if (kept?.request !== request) kept = { request, answer: await read(path, query) };
  return /** @type {Answer} */ (kept.answer);
}

export function forgetAnswer() {
  kept = null;
}
