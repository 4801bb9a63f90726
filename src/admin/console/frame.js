// What surrounds every page: navigation, the state of the broker, and the page's heading.

import { acknowledgeDamage, openLinks } from "./actions/maintenance.js";
import { addressOf, currentAddress, refresh } from "./core/address.js";
import { logOut } from "./core/api.js";
import { element, landmark } from "./core/dom.js";
import { capitalized, rough, time } from "./core/format.js";
import { routeTo, SECTIONS } from "./routes.js";
import { button, notice } from "./widgets/parts.js";
import { themeButton } from "./widgets/theme.js";

/** @import { Overview } from "./core/types.js" */
/** @import { Shown } from "./core/visit.js" */

/**
 * @typedef {object} Status
 * @property {Overview | null} overview The last one read.
 * @property {"live" | "slow" | "lost"} contact
 * @property {boolean} isPaused
 */

const CONTACT_LABELS = { live: "Live", slow: "Waiting", lost: "Unreachable", paused: "Paused" };

/**
 * @param {Status} status
 * @param {() => void} togglePause
 */
export function frame(status, togglePause) {
  const { overview, contact, isPaused } = status;
  const state = isPaused ? "paused" : contact;
  return [
    element("div.bar", {},
      button("Skip to the page", () => landmark("page").focus(), "skip"),
      element("a.brand", { href: addressOf("") },
        element("img", { src: "console/icon.svg", alt: "" }),
        overview?.name ?? "Restante"),
      navigation(overview),
      element("div.session", {},
        overview?.user && element("bdi.muted", { title: "Logged in" }, overview.user),
        overview?.user && element("button.quiet", { onclick: () => logOut().finally(refresh) }, "Log out"),
        element("button.quiet.contact", {
          class: state,
          title: isPaused ? "Resume updates" : "Pause updates",
          onclick: togglePause,
        }, CONTACT_LABELS[state]),
        themeButton())),
    element("div.alerts", { role: "alert" }, alerts(status)),
  ];
}

/**
 * @param {Shown} shown
 * @param {number} key Changes when another page is opened.
 */
export function pageLayout({ title, badges, trail, tools, content }, key) {
  return element("div.page", { key },
    element("div.heading", {},
      element("div", {},
        trail && element("div.trail", {}, trail),
        element("div.title", {}, element("h1", {}, title), badges)),
      element("div.tools", {}, tools)),
    content);
}

/** @param {Overview | null} overview */
function navigation(overview) {
  const current = routeTo(currentAddress().page).section;
  const offered = SECTIONS.filter((section) => overview && (section.isOffered?.(overview) ?? true));
  return element("nav", { "aria-label": "Sections" }, offered.map((section) => {
    const waiting = (overview && section.attention?.(overview)) ?? 0;
    return element("a",
      { "key": section.path, "href": addressOf(section.path), "aria-current": section === current && "page" },
      section.label,
      waiting > 0 && element("span.badge.warning", {}, rough(waiting)));
  }));
}

/** @param {Status} status */
function alerts({ overview, contact, isPaused }) {
  if (contact === "slow") return notice("warning",
    "The broker is not answering. What you see may be out of date.");
  if (contact === "live") {
    return [
      overview?.problems.map((text) => notice("danger", capitalized(text))),
      overview?.damaged && overview.sees_everything && overview.administrator && notice("warning",
        "The broker stays unhealthy until the damage is acknowledged. ",
        button("Acknowledge", acknowledgeDamage)),
      overview?.links_held && notice("warning", "This store is a restored backup, so its links stay closed. ",
        overview.administrator && button("Open the links", openLinks)),
    ];
  }
  return notice("danger",
    element("strong", {}, "The broker cannot be reached."),
    overview && ` What you see is from ${time(overview.now)}.`,
    !isPaused && " The console keeps trying.");
}
