// Requests to the broker's JSON API.

/** @import { Query } from "./types.js" */

const READ_PATIENCE_MS = 30_000;
const TOKEN_KEY = "token";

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
 * @param {object | string} [body] A string is JSON already.
 * @returns {Promise<Answer>}
 */
export function change(method, path, query, body) {
  const headers = { "Content-Type": "application/json" };
  return request(path, query,
    { method, headers, body: typeof body === "string" ? body : JSON.stringify(body) });
}

/**
 * The session is this tab's alone. The browser never sends it by itself, so no other site can use it.
 * @param {string} user
 * @param {string} password
 */
export async function logIn(user, password) {
  const login = String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`));
  const headers = { "Authorization": `Basic ${btoa(login)}`, "Content-Type": "application/json" };
  const { token } = await request("session", {}, { method: "POST", headers });
  sessionStorage.setItem(TOKEN_KEY, token);
}

export async function logOut() {
  await change("DELETE", "session", {}).finally(() => sessionStorage.removeItem(TOKEN_KEY));
}

/**
 * Saves an answer that is not JSON as a file.
 * @param {string} path
 * @param {Query} query
 * @param {string} fileName
 */
export async function download(path, query, fileName) {
  const response = await send(path, query, {});
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(await response.blob());
  anchor.download = fileName;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
function send(path, query, options) {
  // The document's own URL may carry a login, which fetch refuses.
  const url = new URL(`api/v1/${path}${queryString(query)}`, location.origin + location.pathname);
  const token = sessionStorage.getItem(TOKEN_KEY);
  // With this header a refusal does not make the browser ask for a password itself.
  const headers = { "X-Requested-With": "console", ...(token && { Authorization: `Bearer ${token}` }) };
  return fetch(url, { ...options, headers: { ...headers, ...options.headers } });
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
async function request(path, query, options) {
  let response, answer;
  try {
    response = await send(path, query, options);
    answer = JSON.parse(await response.text(), keepLongDigits);
  } catch (cause) {
    const doubt = options.method ? " It may have done this all the same, so look before you try again." : "";
    throw new Unreachable(`The broker cannot be reached.${doubt}`, { cause });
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
