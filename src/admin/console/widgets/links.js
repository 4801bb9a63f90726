// Links to the things that the broker holds.

import { addressOf } from "../core/address.js";
import { element } from "../core/dom.js";
import { clipped } from "./parts.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Claimant, Identity, Kind, Query } from "../core/types.js" */

/**
 * @param {Content} label
 * @param {string} page
 * @param {Query} [parameters]
 */
export function link(label, page, parameters) {
  return element("a", { href: addressOf(page, parameters) }, label);
}

/**
 * A wildcard or a list names no single destination, so it has no page.
 * @param {Kind} kind
 * @param {string} name
 */
export function destinationLink(kind, name) {
  return /,|(^|\.)[*>](\.|$)/.test(name) ? clipped(name) : link(clipped(name), kind, { name });
}

/** @param {string | null} address With its scheme, as in topic://orders. */
export function addressLink(address) {
  const [, kind, name] = /^(topic|queue):\/\/(.*)$/s.exec(address ?? "") ?? [];
  return kind ? link(clipped(address), kind, { name }) : clipped(address);
}

/**
 * The parameters by which the API and the console's addresses name a durable.
 * @param {Pick<Claimant, keyof Identity>} durable
 */
export function identityOf({ client_id, name, unrestricted }) {
  return { client_id, name, unrestricted };
}

/** @param {{ client_id?: unknown, name?: unknown, unrestricted?: unknown }} durable */
export function durableName({ client_id, name, unrestricted }) {
  const policy = String(unrestricted) === "true" ? "@unrestricted" : "";
  return client_id ? `${client_id}:${name}${policy}` : String(name);
}

/**
 * Names whatever keeps a message in the store.
 * @param {Claimant & { destination?: string | null }} claimant
 */
export function claimantLink(claimant) {
  const { kind, name, client_id, destination } = claimant;
  if (kind === "durable") return link(clipped(durableName(claimant)), kind, identityOf(claimant));
  if (kind === "queue" && name) return destinationLink(kind, name);
  if (kind === "transaction") return link(clipped(name), "transactions", { search: name });
  if (kind === "set_aside") return link(clipped(durableName(claimant)), "set-asides", { search: name });
  if (kind === "subscriber" && claimant.connection) {
    return link(clipped(client_id ?? `connection ${claimant.connection}`), "connection",
      { id: claimant.connection });
  }
  if (kind === "schedule" && destination) return addressLink(destination);
  if (kind === "link") return link(clipped(name), "links", {});
  if (kind === "retention" && name) return destinationLink("topic", name);
  return clipped(name ?? client_id ?? destination ?? kind);
}
