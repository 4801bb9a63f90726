// Everything that decides what is shown lives in the URL's fragment, as `#/page?parameters`.

import { queryString } from "./api.js";

/** @import { Query } from "./types.js" */

/** Fired on `window` when what is shown no longer matches the address or the broker. */
export const OUTDATED = "outdated";

export function currentAddress() {
  const [page, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  /** @type {Record<string, string | undefined>} */
  const parameters = Object.fromEntries(new URLSearchParams(rest.join("?")));
  return { page, parameters };
}

/**
 * @param {string} page
 * @param {Query} parameters
 */
export function addressOf(page, parameters = {}) {
  return `#/${page}${queryString(parameters)}`;
}

/**
 * Changes parameters of this page, without adding to the browser's history.
 * @param {Query} changes
 */
export function amend(changes) {
  const { page, parameters } = currentAddress();
  history.replaceState(null, "", addressOf(page, { ...parameters, ...changes }));
  refresh();
}

export function refresh() {
  dispatchEvent(new Event(OUTDATED));
}

/**
 * Goes on to another page if the one shown is that of something that no longer exists.
 * @param {string} gone
 * @param {string} next
 */
export function leave(gone, next) {
  if (currentAddress().page === gone) location.replace(addressOf(next));
}
