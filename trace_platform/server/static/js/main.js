// Shows the page that the address names.

import { call } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { SEARCH_FILTERS, SPAN_FILTERS } from "./core/filters.js";
import { go, leavePage, pageSignal, param } from "./core/location.js";
import { currentVisit, forgetVisits, notePlace, restorePlace } from "./core/visits.js";
import { chooseDefaultWindow } from "./core/window.js";
import { conversationPage } from "./pages/conversation.js";
import { datasetPage } from "./pages/dataset.js";
import { differencesPage } from "./pages/differences.js";
import { genaiPage } from "./pages/genai.js";
import { graphPage } from "./pages/graph.js";
import { scoresPage } from "./pages/scores.js";
import { searchPage } from "./pages/search.js";
import { servicePage } from "./pages/service.js";
import { servicesPage } from "./pages/services.js";
import { signInPage } from "./pages/sign-in.js";
import { sqlPage } from "./pages/sql.js";
import { tablesPage } from "./pages/tables.js";
import { tracePage } from "./pages/trace.js";
import { drawBar } from "./parts/bar.js";
import { refusedFilters } from "./parts/filters.js";
import { failure, message } from "./parts/states.js";

/** By the path's part after `/ui/`: the page, and the section of the bar that it belongs to. */
const PAGES = new Map([
  ["search", [searchPage, "search"]],
  ["trace", [tracePage, "search"]],
  ["services", [servicesPage, "services"]],
  ["service", [servicePage, "services"]],
  ["differences", [differencesPage, "services"]],
  ["graph", [graphPage, "graph"]],
  ["genai", [genaiPage, "genai"]],
  ["conversation", [conversationPage, "genai"]],
  ["scores", [scoresPage, "scores"]],
  ["tables", [tablesPage, "tables"]],
  ["dataset", [datasetPage, "tables"]],
  ["sql", [sqlPage, "sql"]],
]);
/** The pages that show a window of time, and the filters that each applies. */
const WINDOWED = new Map([
  [searchPage, SEARCH_FILTERS],
  [servicesPage, SPAN_FILTERS],
  [servicePage, SPAN_FILTERS],
  [differencesPage, SPAN_FILTERS],
  [graphPage, SPAN_FILTERS],
  [scoresPage, []],
  [genaiPage, genaiPage.filters ?? ["service", "entity"]],
]);

const main = document.getElementById("page");
let session = null;
let shownPath = location.pathname;
let shownCursor = param("cursor");
let shownVisit = null;

const missingPage = () =>
  message("There is no such page", h("a.button", { href: "/" }, "Search traces"));

async function show() {
  if (shownVisit) notePlace(shownVisit);
  shownVisit = null;
  leavePage();
  const signal = pageSignal();
  const [name, rest] = location.pathname.split("/").slice(2);
  const [page, section] = PAGES.get(name || "search") ?? [missingPage];
  try {
    session ??= await call("GET", "/v1/session");
    if (session.signed_in && WINDOWED.has(page)) await chooseDefaultWindow();
  } catch (error) {
    if (!signal.aborted) fill(main, failure(error));
    return;
  }
  if (signal.aborted) return;
  const isSamePage = shownPath === location.pathname;
  const focused = isSamePage && document.activeElement?.id;
  const href = document.activeElement?.getAttribute("href");
  // Another page of a list is read from its start. Any other change leaves the reader in place.
  const top = param("cursor") === shownCursor ? scrollY : 0;
  [shownPath, shownCursor] = [location.pathname, param("cursor")];
  drawBar(section, session);
  fill(main, session.signed_in ? page(rest) : signInPage(changeSession));
  if (session.signed_in && WINDOWED.has(page))
    main.firstChild.after(refusedFilters(WINDOWED.get(page)) || "");
  const target = main.querySelector(".sign-in input") ?? document.getElementById(focused) ?? main;
  target.focus({ preventScroll: true });
  shownVisit = currentVisit();
  if (shownVisit.place ?? isSamePage)
    restorePlace(shownVisit.place ?? { top, href, focused }, main, signal);
  else scrollTo(0, 0);
}

function changeSession(next) {
  session = next;
  forgetVisits();
  show();
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll("details.menu[open]"))
    menu.open = menu.contains(event.target);
  const href = event.target.closest("a[href]")?.getAttribute("href") ?? "";
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (isPlain && /^\/(ui\/|\?|$)/.test(href)) {
    event.preventDefault();
    go(href);
  }
});
document.addEventListener("keydown", (event) => {
  const menu = event.key === "Escape" && document.querySelector("details.menu[open]");
  if (!menu) return;
  menu.open = false;
  menu.firstChild.focus();
});
history.scrollRestoration = "manual";
addEventListener("popstate", show);
addEventListener("navigated", show);
addEventListener("signedout", () => changeSession({ required: true, signed_in: false }));
show();
