// How the states of messages and durables are worded and coloured.

import { badge } from "./parts.js";

/** @import { Durable } from "../core/types.js" */
/** @import { Tone } from "./parts.js" */

/** @type {Record<string, Tone | undefined>} */
const TONES = { pending: "info", in_flight: "warning", settled: "good", expired: "danger" };

/** @param {string} state Of a message, as the API spells it. */
export function stateBadge(state) {
  return badge(TONES[state] ?? "neutral", state.replaceAll("_", " "));
}

/** @param {boolean} isActive */
export function presenceBadge(isActive) {
  return isActive ? badge("good", "active") : badge("neutral", "offline");
}

/**
 * What is unusual about a durable.
 * @param {Durable} durable
 */
export function durableBadges({ paused, rewinding, shared, unrestricted }) {
  return [
    paused && badge("warning", "paused"),
    rewinding && badge("info", "rewinding"),
    shared && badge("neutral", "shared"),
    unrestricted && badge("neutral", "unrestricted"),
  ];
}
