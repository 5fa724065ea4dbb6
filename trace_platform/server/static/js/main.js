// Shows the page that the address names.

import { get } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { go, leavePage, pageSignal } from "./core/location.js";
import { chooseDefaultWindow } from "./core/window.js";
import { conversationPage } from "./pages/conversation.js";
import { datasetPage } from "./pages/dataset.js";
import { genaiPage } from "./pages/genai.js";
import { graphPage } from "./pages/graph.js";
import { searchPage } from "./pages/search.js";
import { servicePage } from "./pages/service.js";
import { servicesPage } from "./pages/services.js";
import { signInPage } from "./pages/sign-in.js";
import { sqlPage } from "./pages/sql.js";
import { tablesPage } from "./pages/tables.js";
import { tracePage } from "./pages/trace.js";
import { drawBar } from "./parts/bar.js";
import { failure, message } from "./parts/states.js";

/** By the path's part after `/ui/`: the page, and the section of the bar that it belongs to. */
const PAGES = new Map([
  ["search", [searchPage, "search"]],
  ["trace", [tracePage, "search"]],
  ["services", [servicesPage, "services"]],
  ["service", [servicePage, "services"]],
  ["graph", [graphPage, "graph"]],
  ["genai", [genaiPage, "genai"]],
  ["conversation", [conversationPage, "genai"]],
  ["tables", [tablesPage, "tables"]],
  ["dataset", [datasetPage, "tables"]],
  ["sql", [sqlPage, "sql"]],
]);
const WINDOWED = new Set([searchPage, servicesPage, servicePage, graphPage, genaiPage]);

const main = document.getElementById("page");
let session = null;
let shownPath = location.pathname;

const missingPage = () =>
  message("There is no such page", h("a.button", { href: "/" }, "Search traces"));

async function show() {
  leavePage();
  const signal = pageSignal();
  const [name, rest] = location.pathname.split("/").slice(2);
  const [page, section] = PAGES.get(name || "search") ?? [missingPage];
  try {
    session ??= await get("/v1/session");
    if (session.signed_in && WINDOWED.has(page)) await chooseDefaultWindow();
  } catch (error) {
    if (!signal.aborted) fill(main, failure(error));
    return;
  }
  const isSamePage = shownPath === location.pathname;
  const focused = isSamePage && document.activeElement?.id;
  shownPath = location.pathname;
  drawBar(section, session);
  fill(main, session.signed_in ? page(rest) : signInPage(changeSession));
  const target = main.querySelector(".sign-in input") ?? document.getElementById(focused) ?? main;
  if (!isSamePage) scrollTo(0, 0);
  target.focus({ preventScroll: true });
}

function changeSession(next) {
  session = next;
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
addEventListener("popstate", show);
addEventListener("navigated", show);
addEventListener("signedout", () => changeSession({ required: true, signed_in: false }));
show();
