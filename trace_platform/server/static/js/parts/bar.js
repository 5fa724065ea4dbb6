// The bar at the top of every page.

import { call } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { toSection, toTrace } from "../core/links.js";
import { go } from "../core/location.js";
import { button, iconButton } from "./blocks.js";
import { icon } from "./icons.js";

const SECTIONS = {
  search: "Traces",
  services: "Services",
  graph: "Graph",
  genai: "GenAI",
  scores: "Scores",
  tables: "Tables",
  sql: "SQL",
};

export function drawBar(section, session) {
  const link = ([name, label]) =>
    h("a", { href: toSection(name), "aria-current": name === section && "page" }, label);
  fill(
    document.getElementById("bar"),
    h(
      "a.brand",
      { href: "/" },
      h("img", { src: "/static/favicon.svg", alt: "" }),
      "trace-platform",
    ),
    session.signed_in && h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(link)),
    h(
      "div.actions",
      session.signed_in && traceForm(),
      h("a.button.plain", { href: "/docs" }, "API"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      session.required && session.signed_in && button("Sign out", signOut, { class: "plain" }),
    ),
  );
}

function traceForm() {
  const input = h("input", {
    placeholder: "Go to trace id",
    "aria-label": "Go to trace id",
    spellcheck: "false",
    required: true,
  });
  function onsubmit(event) {
    event.preventDefault();
    // The server finds the id in whatever was pasted.
    go(toTrace(input.value.trim()));
  }
  return h("form.with-icon", { onsubmit }, icon("search"), input);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem("theme", dataset.theme);
  } catch {
    // Storage is blocked, so the choice lasts until the next reload.
  }
}

async function signOut() {
  document.querySelector(".sign-out-failure")?.remove();
  try {
    // Going to another page must not cancel this request.
    await call("DELETE", "/v1/session", { signal: new AbortController().signal });
  } catch (error) {
    const text = `You are still signed in. ${error.message}`;
    document.getElementById("page").prepend(h("p.bad.sign-out-failure", { role: "alert" }, text));
    scrollTo(0, 0);
    return;
  }
  dispatchEvent(new Event("signedout"));
}
