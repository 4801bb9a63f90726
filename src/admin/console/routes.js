// Which page an address names, and the sections in the navigation bar.

import { Refusal } from "./core/api.js";
import { auditPage } from "./pages/audit.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { destinationPage } from "./pages/destination.js";
import { destinationsPage } from "./pages/destinations.js";
import { durablePage } from "./pages/durable.js";
import { linksPage } from "./pages/links.js";
import { messagePage } from "./pages/message.js";
import { overviewPage } from "./pages/overview.js";
import { routesPage } from "./pages/routing.js";
import { setAsidePage, setAsidesPage } from "./pages/set-asides.js";
import { storePage } from "./pages/store.js";
import { subscribersPage } from "./pages/subscribers.js";
import { tracePage } from "./pages/trace.js";
import { transactionPage, transactionsPage } from "./pages/transactions.js";

/** @import { Overview } from "./core/types.js" */
/** @import { Page } from "./core/visit.js" */

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {string} label
 * @property {Page} page
 * @property {Record<string, Page>} [details] The pages below it, by path.
 * @property {(overview: Overview) => number} [attention] How many things there need an operator.
 * @property {(overview: Overview) => boolean} [isOffered] Always, if left out.
 */

/** @type {Section[]} */
export const SECTIONS = [
  { path: "", label: "Overview", page: overviewPage },
  {
    path: "topics",
    label: "Topics",
    page: destinationsPage("topic"),
    details: { "topic": destinationPage("topic"), "topic/message": messagePage("topic") },
  },
  {
    path: "queues",
    label: "Queues",
    page: destinationsPage("queue"),
    details: { "queue": destinationPage("queue"), "queue/message": messagePage("queue") },
  },
  {
    path: "subscribers",
    label: "Subscribers",
    page: subscribersPage,
    details: { "durable": durablePage, "durable/message": messagePage("durable") },
  },
  {
    path: "connections",
    label: "Connections",
    page: connectionsPage,
    details: { connection: connectionPage },
    isOffered: (overview) => overview.sees_everything,
  },
  { path: "routes", label: "Routes", page: routesPage },
  { path: "links", label: "Links", page: linksPage, isOffered: (overview) => overview.sees_everything },
  {
    path: "dead-letters",
    label: "Dead letters",
    page: deadLettersPage,
    attention: (overview) => overview.dead_letters,
  },
  {
    path: "transactions",
    label: "Transactions",
    page: transactionsPage,
    details: { "transaction": transactionPage, "transaction/message": messagePage("transaction") },
    attention: (overview) => overview.prepared_transactions,
    isOffered: (overview) => overview.sees_everything,
  },
  {
    path: "set-asides",
    label: "Set aside",
    page: setAsidesPage,
    details: { "set-aside": setAsidePage, "set-aside/message": messagePage("set-aside") },
    attention: (overview) => overview.set_aside,
    isOffered: (overview) => overview.set_aside > 0,
  },
  { path: "store", label: "Store", page: storePage },
  { path: "trace", label: "Trace", page: tracePage },
  { path: "audit", label: "Audit", page: auditPage, isOffered: (overview) => overview.sees_everything },
];

const ROUTES = new Map(SECTIONS.flatMap((section) =>
  Object.entries({ [section.path]: section.page, ...section.details })
    .map(([path, page]) => [path, { section, page }])));

/** @type {Page} */
const missingPage = () => Promise.reject(new Refusal(404, "the console has no such page"));

/** @param {string} path */
export function routeTo(path) {
  return ROUTES.get(path) ?? { section: SECTIONS[0], page: missingPage };
}
