// The forms that filter a search and a dashboard.

import { h, onKey } from "../core/dom.js";
import { ALL_KINDS, isTraceQl, SEARCH_FILTERS, SPAN_FILTERS } from "../core/filters.js";
import { changed, go, keepTyped, pageSignal, param, params } from "../core/location.js";
import { fieldValues } from "../core/names.js";
import { chips, labelledChips, select } from "./blocks.js";
import { completing } from "./completion.js";
import { icon } from "./icons.js";
import { notice } from "./states.js";
import { suggest } from "./suggestions.js";

const EXAMPLE = 'http.response.status_code >= 500 AND NOT user.id ~ "bot"';

export const textInput = (name, label, placeholder, value = param(name)) =>
  h("input", {
    id: name,
    name,
    placeholder,
    value,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
  });

/** A chip for each filter's value that no field shows. A field shows its filter's first value. */
const otherFilters = (names, inFields) =>
  names
    .filter(
      (name) =>
        !["environment", "by"].includes(name) && !(name === "kind" && param(name) === ALL_KINDS),
    )
    .flatMap((name) => chips(name).slice(inFields.includes(name) ? 1 : 0));

/** The parameters for fields that were edited, given the text of each. */
const edits = (texts) =>
  Object.fromEntries(
    Object.entries(texts)
      .filter(([name, text]) => text !== param(name).replace(/[\r\n]/g, ""))
      .map(([name, text]) => [name, [text, ...(params(name)[name] ?? []).slice(1)]]),
  );

/** `read()` gives the text of each field by its parameter's name. */
function filterForm(selector, read, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    go(changed(edits(read())));
  }
  keepTyped(() => edits(read()));
  onKey("/", pageSignal(), () => document.getElementById("where").focus());
  return h(selector, { role: "search", onsubmit }, content);
}

export function searchForm() {
  const field = (selector, label, control) => h(selector, h("span", label), control);
  const choice = (name, options) =>
    select({ id: name, name, onchange: () => form.requestSubmit() }, options, param(name));
  const names = (input, ofService) =>
    completing(input, async (typed) => ({
      typed,
      choices: ((await fieldValues(input.name, ofService?.value)) ?? []).map((text) => ({ text })),
    }));
  const service = textInput("service", "Service", "Any service");
  // One box takes both languages. If the address has both, the condition shows as a chip.
  const inBox = param("q") ? "q" : "where";
  const placeholder = "http.response.status_code >= 500   or   { kind = client } > { status = error }";
  const box = textInput("where", "Where, or TraceQL", placeholder, param(inBox));

  function read() {
    const { where: text, ...texts } = Object.fromEntries(new FormData(form));
    const isUnchanged = text === param(inBox);
    return { ...texts, [inBox]: "", [isUnchanged ? inBox : isTraceQl(text) ? "q" : "where"]: text };
  }
  const inFields = [
    "service",
    "operation",
    "errors",
    "min_duration",
    "max_duration",
    "match",
    "score",
    inBox,
  ];
  const others = [
    ...otherFilters(SEARCH_FILTERS, inFields),
    ...labelledChips("by", () => "Also traces that began before the window"),
  ];
  const form = filterForm(
    "form.card.filters",
    read,
    field("label.field.long", "Service", names(service)),
    field(
      "label.field.long",
      "Operation",
      names(textInput("operation", "Operation", "Any operation"), service),
    ),
    field(
      "label.field",
      "Outcome",
      choice("errors", [
        ["", "Any"],
        ["true", "With errors"],
        ["false", "Without errors"],
      ]),
    ),
    field("label.field", "At least", textInput("min_duration", "At least", "250ms")),
    field("label.field", "At most", textInput("max_duration", "At most", "5s")),
    field("label.field.where", "Where, or TraceQL", completing(box, suggest)),
    field("label.field", "Score", textInput("score", "Score", "quality<0.5")),
    field(
      "label.field",
      "Conditions hold on",
      choice("match", [
        ["", "Any spans"],
        ["span", "The same span"],
      ]),
    ),
    h("button.primary", { id: "search" }, icon("search"), "Search"),
    others.length > 0 && h("div.actions.chips", others),
  );
  return form;
}

/** A dashboard's filters. `shownElsewhere` names those that have a control of their own. */
export function filterBar(...shownElsewhere) {
  const box = textInput("where", "Where", `Only spans where, such as ${EXAMPLE}`);
  return filterForm(
    "form.filter-bar.where",
    () => ({ where: box.value }),
    completing(box, (before) => suggest(before, param("service"))),
    h("button", { id: "filter" }, "Filter"),
    otherFilters(SPAN_FILTERS, ["where", ...shownElsewhere]),
  );
}

/** Says which of the address's filters the page leaves out, given those that it applies. */
export function refusedFilters(applied) {
  const refused = SEARCH_FILTERS.filter(
    (name) => !["match", "by"].includes(name) && !applied.includes(name),
  );
  const shown = refused.flatMap(chips);
  return (
    shown.length > 0 && notice("This page cannot apply these filters, and ignores them: ", shown)
  );
}
