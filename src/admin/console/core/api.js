// Requests to the broker's JSON API.

/** @import { Query } from "./types.js" */

const READ_PATIENCE_MS = 30_000;

/** The broker answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} cause
   */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** No answer came, or it was not the broker's. */
export class Unreachable extends Error {}

/**
 * Form-encodes the entries that have a value, after a `?` if there are any.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const encoded = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return given.length > 0 ? `?${encoded}` : "";
}

/**
 * @template Answer
 * @param {string} path Below /api/v1/.
 * @param {Query} query
 * @returns {Promise<Answer>}
 */
export function read(path, query = {}) {
  return request(path, query, { signal: AbortSignal.timeout(READ_PATIENCE_MS) });
}

/**
 * @template Answer
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {Query} query
 * @param {object} [body]
 * @returns {Promise<Answer>}
 */
export function change(method, path, query, body) {
  const headers = { "Content-Type": "application/json" };
  return request(path, query, { method, headers, body: JSON.stringify(body) });
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
async function request(path, query, options) {
  // The document's own URL may carry a login, which fetch refuses.
  const url = new URL(`api/v1/${path}${queryString(query)}`, location.origin + location.pathname);
  let response, answer;
  try {
    response = await fetch(url, options);
    answer = JSON.parse(await response.text(), keepLongDigits);
  } catch (cause) {
    throw new Unreachable("The broker cannot be reached.", { cause });
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * A JMS long can have more digits than a JavaScript number keeps.
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepLongDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded ? (context?.source ?? value) : value;
}
