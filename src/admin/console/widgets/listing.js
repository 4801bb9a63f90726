// One of the API's lists as a card: searched, sorted and paged by the broker, as the address says.

import { amend, currentAddress } from "../core/address.js";
import { read } from "../core/api.js";
import { element } from "../core/dom.js";
import { count } from "../core/format.js";
import { pager } from "./pager.js";
import { card, emptiness } from "./parts.js";
import { table } from "./table.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Listed, Query } from "../core/types.js" */
/** @import { Column } from "./table.js" */

const PAGE_ROWS = 50;

/**
 * @template Row
 * @typedef {object} Listing
 * @property {string} title
 * @property {string} path In the API.
 * @property {Query} [query] Its `sort` and `order` hold until the operator chooses.
 * @property {string} [id] Starts its parameters in the address; the path, if left out.
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => string} identify
 * @property {Content} empty
 * @property {Content} [tools]
 */

/**
 * @template Row
 * @param {Listing<Row>} listing
 */
export async function listing({ title, path, query, id = path, columns, identify, empty, tools }) {
  const { parameters } = currentAddress();
  const { search, [`${id}.next`]: next } = parameters;
  const sort = String(parameters[`${id}.sort`] ?? query?.sort ?? columns[0].sort);
  const order = String(parameters[`${id}.order`] ?? query?.order ?? "asc");
  /** @type {Listed<Row>} */
  const listed = await read(path, { ...query, limit: PAGE_ROWS, search, sort, order, next });
  /** @type {(sort: string, order: string) => void} */
  const choose = (sort, order) =>
    amend({ [`${id}.sort`]: sort, [`${id}.order`]: order, [`${id}.next`]: null });
  const total = listed.total ?? 0;
  const nothing = total > 0 ? emptiness("Nothing is left on this page")
    : search ? emptiness("Nothing matches the search") : empty;
  return card(title,
    [element("span.total", {}, count(total)), tools],
    listed.items.length > 0
      ? table(columns, listed.items, identify, { sort, order, choose })
      : nothing,
    pager(`${id}.next`, listed.next));
}
