// Numbers, sizes and times as people read them.

export const NOTHING = "–";

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const WHOLE = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return WHOLE.format(value);
}

/** @param {number} value */
export function rough(value) {
  return ROUGH.format(Math.round(value * 100) / 100);
}

/**
 * @param {number} value
 * @param {string} noun In the singular.
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const scaled = bytes / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${SIZE_UNITS[power]}`;
}

/** @param {number | null} milliseconds */
export function duration(milliseconds) {
  if (milliseconds === null) return NOTHING;
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return `${days} d ${hours % 24} h`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return minutes > 0 ? `${minutes} min` : `${seconds} s`;
}

/**
 * In the browser's time zone, as `2031-01-31 17:05:09`.
 * @param {number | null} epochMilliseconds
 */
export function time(epochMilliseconds) {
  return epochMilliseconds ? new Date(Number(epochMilliseconds)).toLocaleString("sv") : NOTHING;
}

/**
 * Leaves a text alone that starts with a name such as topic://orders or max_bytes.
 * @param {string} text
 */
export function capitalized(text) {
  return text.replace(/^[a-z](?=[a-z]*(\s|$))/, (letter) => letter.toUpperCase());
}

/** @param {boolean} value */
export function yesOrNo(value) {
  return value ? "Yes" : "No";
}
