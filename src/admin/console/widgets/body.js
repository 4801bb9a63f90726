// A message's body as text, indented JSON or a hex dump.

import { amend } from "../core/address.js";
import { element } from "../core/dom.js";
import { capitalized, size } from "../core/format.js";
import { button, card, emptiness, notice } from "./parts.js";

/** @import { Body } from "../core/types.js" */
/** @typedef {"text" | "json" | "hex"} Form */

/** More would make the page crawl. The download has it all. */
const SHOWN_BYTES = 256 * 1024;
const PREVIEW_CHARACTERS = 200;
const DEEPEST_INDENT = 32;
const HEX_ROW_BYTES = 16;
const JSON_TOKENS = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/** @type {Record<Form, { label: string, write: (bytes: Uint8Array) => string | null }>} */
const FORMS = {
  text: { label: "Text", write: decoded },
  json: { label: "JSON", write: (bytes) => indented(decoded(bytes)) },
  hex: { label: "Hex", write: hexDump },
};

/**
 * @param {Body} body
 * @param {string | undefined} chosen A form; otherwise the one that suits the body.
 * @param {() => void} save Downloads the whole body.
 */
export function bodyCard(body, chosen, save) {
  if (body.content === null) {
    return card("Body", body.error && button("Download", save), body.error
      ? emptiness(`The ${body.kind} body is not shown`, capitalized(body.error))
      : emptiness("The message has no body"));
  }
  const bytes = bytesOf(body, SHOWN_BYTES);
  const forms = /** @type {Form[]} */ (Object.keys(FORMS));
  const form = forms.find((name) => name === chosen) ?? suitableForm(body, bytes);
  const written = FORMS[form].write(bytes);
  return card("Body",
    [
      element("span.muted", {}, `${capitalized(body.kind)}, ${size(body.size)}`),
      element("div.switch", { "role": "group", "aria-label": "Show as" }, forms.map((name) =>
        element("button", { "aria-pressed": String(name === form), "onclick": () => amend({ as: name }) },
          FORMS[name].label))),
      button("Download", save),
    ],
    body.size > bytes.length &&
      notice("info", `These are the first ${size(bytes.length)}. Download the body for the rest.`),
    written === null
      ? emptiness(body.size > bytes.length ? "This part alone is not JSON" : "This is not JSON")
      : element("pre", { class: form, tabindex: 0 }, written));
}

/**
 * The start of a body, for a list.
 * @param {Body} body
 */
export function preview(body) {
  if (body.content === null) return `(${body.kind})`;
  const bytes = bytesOf(body, PREVIEW_CHARACTERS);
  const isText = body.encoding !== "base64" || isReadable(bytes);
  return isText ? decoded(bytes).replace(/\s+/g, " ") : hexPairs(bytes.subarray(0, 48));
}

/**
 * @param {Body} body
 * @param {number} limit
 */
function bytesOf({ encoding, content }, limit) {
  const start = (content ?? "").slice(0, Math.ceil(limit / 3) * 4);
  const bytes = encoding === "base64"
    ? Uint8Array.from(atob(start), (character) => character.charCodeAt(0))
    : new TextEncoder().encode(start);
  return bytes.subarray(0, limit);
}

/**
 * @param {Body} body
 * @param {Uint8Array} bytes
 * @returns {Form}
 */
function suitableForm(body, bytes) {
  if (body.encoding === "base64" && !isReadable(bytes)) return "hex";
  return /^[{[]/.test(FORMS.json.write(bytes) ?? "") ? "json" : "text";
}

/** @param {Uint8Array} bytes */
function decoded(bytes) {
  // As a stream, so that a character cut in two at the end is left out.
  return new TextDecoder().decode(bytes, { stream: true });
}

/** @param {Uint8Array} bytes */
function isReadable(bytes) {
  return !/\ufffd|[^\P{Cc}\s]/u.test(decoded(bytes));
}

/**
 * Works on the tokens, as parsing and writing again would round numbers and reorder keys.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  /** @param {number} step */
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), DEEPEST_INDENT))}`;
  return Array.from(text.matchAll(JSON_TOKENS), ([token]) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token;
  }).join("");
}

/** @param {Uint8Array} bytes */
function hexPairs(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  return Array.from({ length: Math.ceil(bytes.length / HEX_ROW_BYTES) }, (_, index) => {
    const offset = index * HEX_ROW_BYTES;
    const row = bytes.subarray(offset, offset + HEX_ROW_BYTES);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    return `${offset.toString(16).padStart(8, "0")}  ${hexPairs(row).padEnd(HEX_ROW_BYTES * 3)} ${letters}`;
  }).join("\n");
}
