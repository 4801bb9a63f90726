// The rate and backlog charts.

import { element } from "../core/dom.js";
import { count, rough, time } from "../core/format.js";
import { LONGEST_SPAN_MS } from "../core/readings.js";
import { card, sideBySide } from "./parts.js";

/** @import { Readings } from "../core/readings.js" */
/** @typedef {{ at: number, value: number | null }} Point A null value breaks the line. */
/** @typedef {{ label: string, points: Point[], format: (value: number) => string }} Series */

const MINUTE_MS = 60_000;
/** Both sides of the drawing, which is stretched to fit. */
const EXTENT = 1000;

/** @param {Readings} readings */
export function charts(readings) {
  /** @param {number} rate */
  const format = (rate) => `${rough(rate)}/s`;
  return sideBySide(
    chart("Message rate", [
      { label: "Enqueued", points: readings.rates("enqueued"), format },
      { label: "Dequeued", points: readings.rates("dequeued"), format },
    ]),
    chart("Backlog", [{ label: "Pending", points: readings.backlog(), format: count }]));
}

/**
 * @param {string} title
 * @param {Series[]} series All with points at the same times.
 */
function chart(title, series) {
  const { points } = series[0];
  const [start, end] = [points.at(0)?.at ?? 0, points.at(-1)?.at ?? 0];
  const minutes = Math.min(Math.ceil((end - start) / MINUTE_MS) || 1, LONGEST_SPAN_MS / MINUTE_MS);
  const top = roundedUp(Math.max(...series.flatMap((one) => one.points.map(({ value }) => value ?? 0))));
  /** @param {Point} point */
  const x = ({ at }) => Math.round(EXTENT * (1 - (end - at) / (minutes * MINUTE_MS)));
  /** @param {Point} point */
  const y = ({ value }) => Math.round(EXTENT * (1 - (value ?? 0) / top));
  return card(title, series.map(legend), element("div.chart", {},
    element("div.values", {}, [top, top / 2, 0].map((value) => element("span", {}, rough(value)))),
    element("svg",
      { "viewBox": `0 0 ${EXTENT} ${EXTENT}`, "preserveAspectRatio": "none", "aria-hidden": "true" },
      element("path.grid", { d: [0, EXTENT / 2, EXTENT].map((at) => `M0 ${at}H${EXTENT}`).join("") }),
      series.map((one) => stretches(one.points).map((stretch) =>
        curve(one.label, stretch.map((point) => [x(point), y(point)])))),
      points.slice(1).map((point, index) => element("rect",
        { x: x(points[index]), width: x(point) - x(points[index]), height: EXTENT },
        element("title", {}, readout(series, index + 1))))),
    element("div.times", {}, element("span", {}, `${minutes} min ago`), element("span", {}, "now"))));
}

/**
 * @param {string} label
 * @param {number[][]} corners
 */
function curve(label, corners) {
  const line = `M${corners.join("L")}`;
  return corners.length > 1 && element("g", { class: label.toLowerCase() },
    element("path.area", { d: `${line}V${EXTENT}H${corners[0][0]}z` }),
    element("path.line", { d: line }));
}

/** @param {Series} series */
function legend({ label, points, format }) {
  const latest = points.at(-1);
  return element("span.legend", { class: label.toLowerCase() },
    label, element("strong", {}, typeof latest?.value === "number" ? format(latest.value) : "…"));
}

/**
 * @param {Series[]} series
 * @param {number} index
 */
function readout(series, index) {
  const values = series.map(({ label, points: { [index]: { value } }, format }) =>
    `${label} ${value === null ? "unknown" : format(value)}`);
  return [time(series[0].points[index].at), ...values].join("\n");
}

/**
 * The next round number whose half is round too.
 * @param {number} highest
 */
function roundedUp(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return magnitude * ([2, 4, 6, 8].find((step) => step * magnitude >= highest) ?? 10);
}

/** @param {Point[]} points */
function stretches(points) {
  /** @type {Point[][]} */
  const all = [[]];
  for (const point of points) {
    if (point.value === null) all.push([]);
    else all.at(-1)?.push(point);
  }
  return all;
}
