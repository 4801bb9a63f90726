// Keeps the window showing the page that the address names, as the broker has it now.

import { currentAddress, OUTDATED } from "./core/address.js";
import { read, Refusal, Unreachable } from "./core/api.js";
import { landmark, render } from "./core/dom.js";
import { brokerReadings } from "./core/readings.js";
import { forgetAnswer } from "./core/visit.js";
import { frame, pageLayout } from "./frame.js";
import { loginPage } from "./pages/login.js";
import { refused } from "./pages/refused.js";
import { routeTo } from "./routes.js";
import { restoreTheme } from "./widgets/theme.js";

/** @import { Overview } from "./core/types.js" */
/** @import { Shown } from "./core/visit.js" */
/** @import { Status } from "./frame.js" */

const INTERVAL_MS = 1000;
/** A costly page waits this many times as long as it took, to leave the broker to its clients. */
const REST_FACTOR = 2;
const LONGEST_REST_MS = 10_000;
/** An answer that takes longer is pointed out. */
const PROMPT_MS = 4000;

/** @type {Status} */
const status = { overview: null, contact: "live", isPaused: false };
let timer = 0;
let latestUpdate = 0;
/** Counts the pages opened, so that each starts from fresh elements. */
let opened = 0;
let shownOpening = 0;

async function update() {
  clearTimeout(timer);
  const thisUpdate = ++latestUpdate;
  const started = performance.now();
  timer = setTimeout(() => {
    if (status.contact === "live") showFrame("slow");
  }, PROMPT_MS);
  const shown = await load();
  if (thisUpdate !== latestUpdate) return;
  clearTimeout(timer);
  showFrame(shown ? "live" : "lost");
  if (shown || shownOpening !== opened) showPage(shown ?? { title: "Waiting for the broker", content: null });
  const rest = Math.min((performance.now() - started) * REST_FACTOR, LONGEST_REST_MS);
  timer = setTimeout(updateIfWatched, Math.max(INTERVAL_MS, rest));
}

function updateIfWatched() {
  if (!status.isPaused && !document.hidden) update();
}

/** @returns {Promise<Shown | null>} Null if the broker cannot be reached. */
async function load() {
  const { page, parameters } = currentAddress();
  try {
    /** @type {Overview} */
    const overview = await read("overview");
    status.overview = overview;
    await brokerReadings.record("history", {}, overview.now, overview);
    return await routeTo(page).page({ parameters, overview });
  } catch (error) {
    if (error instanceof Unreachable) return null;
    if (!(error instanceof Refusal)) reportError(error);
    if (error instanceof Refusal && error.status === 401) {
      status.overview = null;
      return loginPage();
    }
    return refused(error, routeTo(page).section);
  }
}

/** @param {Status["contact"]} contact */
function showFrame(contact) {
  status.contact = contact;
  landmark("page").classList.toggle("stale", contact === "lost");
  render(landmark("frame"), frame(status, togglePause));
}

/** @param {Shown} shown */
function showPage(shown) {
  document.title = `${shown.title} · ${status.overview?.name ?? "Restante"}`;
  render(landmark("page"), pageLayout(shown, opened));
  if (shownOpening === opened) return;
  shownOpening = opened;
  scrollTo(0, history.state?.scrolled ?? 0);
  landmark("page").focus({ preventScroll: true });
}

function togglePause() {
  status.isPaused = !status.isPaused;
  update();
}

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, dialog");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && !isTyping && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
    search.select();
  }
}

addEventListener("hashchange", () => {
  opened += 1;
  forgetAnswer();
  document.querySelector("dialog")?.close();
  showFrame(status.contact);
  update();
});
// The browser would restore the position before the page's content has arrived.
history.scrollRestoration = "manual";
addEventListener("click", (event) => {
  if (event.target instanceof Element && event.target.closest("a")) {
    history.replaceState({ scrolled: scrollY }, "");
  }
});
addEventListener(OUTDATED, update);
addEventListener("keydown", searchOnSlash);
document.addEventListener("visibilitychange", updateIfWatched);
restoreTheme();
showFrame("live");
update();
