// Tables, and the kinds of column that they share.

import { element } from "../core/dom.js";
import { count, duration, size } from "../core/format.js";
import { clipped } from "./parts.js";

/** @import { Content } from "../core/dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: Row) => Content} cell
 * @property {string} [sort] The API's name for it, if it can be sorted by.
 * @property {"number" | "even" | "wide" | "actions"} [look] Even ones line up from table to table.
 * @property {boolean} [sortsBackwards] What it shows grows as the field that it sorts by falls.
 * @property {boolean} [isMinor] Left out in a narrow window.
 */

/**
 * @typedef {object} Sorting
 * @property {string} sort
 * @property {string} order
 * @property {(sort: string, order: string) => void} choose
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} identify
 * @param {Sorting} [sorting]
 */
export function table(columns, rows, identify, sorting) {
  return element("div.scroller", {}, element("table", {},
    element("thead", {}, element("tr", {}, columns.map((column) => heading(column, sorting)))),
    element("tbody", {}, rows.map((row) => element("tr", { key: identify(row) },
      columns.map((column) => element("td", { class: classes(column) }, column.cell(row))))))));
}

/**
 * @template {string} Field
 * @param {string} label
 * @param {Field} field
 * @returns {Column<Record<Field, string | null>>}
 */
export function textColumn(label, field) {
  return { label, sort: field, cell: (row) => clipped(row[field]) };
}

/**
 * @template {string} Field
 * @param {string} label
 * @param {Field} field
 * @param {(value: number) => string} format
 * @returns {Column<Record<Field, number>>}
 */
export function numberColumn(label, field, format = count) {
  return {
    label,
    sort: field,
    look: "number",
    cell: (row) => element("span", { class: row[field] === 0 && "muted" }, format(row[field])),
  };
}

/**
 * @template Row
 * @param {(row: Row) => Content} cell
 * @returns {Column<Row>}
 */
export function actionsColumn(cell) {
  return { label: "Actions", look: "actions", cell };
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @returns {Column<Row>}
 */
export function minor(column) {
  return { ...column, isMinor: true };
}

export const PENDING = numberColumn("Pending", "pending");
export const PENDING_SIZE = minor(numberColumn("Size", "pending_bytes", size));
export const IN_FLIGHT = minor(numberColumn("In flight", "in_flight"));
export const DISPATCHED = minor(numberColumn("Dispatched", "dispatched"));
export const ENQUEUED = minor(numberColumn("Enqueued", "enqueued"));
export const DEQUEUED = minor(numberColumn("Dequeued", "dequeued"));

/** @type {Column<{ oldest_age_ms: number | null }>} */
export const OLDEST = minor({
  label: "Oldest",
  sort: "oldest_age_ms",
  look: "number",
  cell: ({ oldest_age_ms: age }) => element("span", { class: age === null && "muted" }, duration(age)),
});

/** @type {Column<{ selector: string | null }>} */
export const SELECTOR = minor({ label: "Selector", cell: (row) => clipped(row.selector, "code") });

/** @param {Column<never>} column */
function classes({ look, isMinor }) {
  return [look, isMinor && "minor"].filter(Boolean).join(" ");
}

/**
 * @param {Column<never>} column
 * @param {Sorting} [sorting]
 */
function heading(column, sorting) {
  const { label, sort, look } = column;
  const attributes = { scope: "col", class: classes(column) };
  if (!sort || !sorting) return element("th", attributes, element("span", {}, label));
  /** @param {string} order */
  const turned = (order) => (column.sortsBackwards ? (order === "asc" ? "desc" : "asc") : order);
  const order = sorting.sort === sort && turned(sorting.order);
  const startsDescending = order ? order === "asc" : look === "number";
  const onclick = () => sorting.choose(sort, turned(startsDescending ? "desc" : "asc"));
  return element("th",
    { ...attributes, "aria-sort": order && (order === "asc" ? "ascending" : "descending") },
    element("button", { onclick }, label));
}
