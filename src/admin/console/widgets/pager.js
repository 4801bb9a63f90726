// Steps through the pages of a list. The API's cursors only go forward, so the way back is noted.

import { amend, currentAddress } from "../core/address.js";
import { element } from "../core/dom.js";

/**
 * @param {string} parameter Holds the cursor in the address.
 * @param {string | null} next
 */
export function pager(parameter, next) {
  const cursor = currentAddress().parameters[parameter];
  if (!cursor && !next) return null;
  const keyOf = (/** @type {string} */ page) => `before ${parameter} ${page}`;
  /**
   * @param {string} label
   * @param {unknown} isPossible
   * @param {string | null} [target]
   */
  const step = (label, isPossible, target) => element("button", {
    // A disabled button would lose the focus at the end of the list.
    "aria-disabled": !isPossible && "true",
    "onclick": () => {
      if (target && target === next) sessionStorage.setItem(keyOf(next), cursor ?? "");
      if (isPossible) amend({ [parameter]: target });
    },
  }, label);
  const previous = cursor ? sessionStorage.getItem(keyOf(cursor)) : null;
  return element("footer.pager", {},
    step("First", cursor),
    step("Previous", previous !== null, previous || null),
    step("Next", next, next));
}

/** The changes to the address that send each of its lists back to the first page. */
export function firstPages() {
  const cursors = Object.keys(currentAddress().parameters).filter((name) => name.endsWith(".next"));
  return Object.fromEntries(cursors.map((name) => [name, null]));
}
