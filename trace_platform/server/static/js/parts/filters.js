// The search form.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { changed, go, param } from "../core/location.js";
import { windowQuery } from "../core/window.js";
import { chips, select } from "./blocks.js";
import { icon } from "./icons.js";
import { optional } from "./states.js";

const IN_FORM = [
  "service",
  "operation",
  "min_duration",
  "max_duration",
  "errors",
  "where",
  "match",
];
/** These come from links, and show as chips. */
const OTHERS = [
  "namespace",
  "version",
  "instance",
  "environment",
  "kind",
  "status",
  "entity",
  "trace_id",
];
export const FILTERS = [...IN_FORM, ...OTHERS];

const FIELDS = [
  "service",
  "operation",
  "kind",
  "status",
  "duration",
  "environment",
  "version",
  "namespace",
  "instance",
  "entity",
];
const MOST_SUGGESTIONS = 200;

export function filterForm() {
  const input = (name, placeholder, list) =>
    h("input", {
      id: name,
      name,
      placeholder,
      list,
      value: param(name),
      autocomplete: "off",
      spellcheck: "false",
    });
  const choice = (name, options) =>
    select({ id: name, name, onchange: () => form.requestSubmit() }, options, param(name));
  const service = input("service", "Any service", "services");
  const operation = input("operation", "Any operation", "operations");
  const where = input("where", 'http.response.status_code >= 500 AND NOT user.id ~ "bot"', "keys");
  const names = (path, rows, field, query) => async () =>
    (await optional(get(path, { ...windowQuery(), ...query() })))?.[rows].map(
      (row) => row[field],
    ) ?? [];
  const ofService = () => ({ service: service.value });
  const keys = names("/v1/attribute-keys", "keys", "key", () => ({
    ...ofService(),
    allow_stale: null,
  }));

  function onsubmit(event) {
    event.preventDefault();
    // A field that was left alone keeps every value that the address gave it.
    const edited = [...new FormData(form)].filter(([name, value]) => value !== param(name));
    go(changed(Object.fromEntries(edited)));
  }

  const others = FILTERS.flatMap((name) => chips(name).slice(IN_FORM.includes(name) ? 1 : 0));
  const form = h(
    "form.card.filters",
    { role: "search", onsubmit },
    h("label.field.long", "Service", service),
    h("label.field.long", "Operation", operation),
    h(
      "label.field",
      "Outcome",
      choice("errors", [
        ["", "Any"],
        ["true", "With errors"],
        ["false", "Without errors"],
      ]),
    ),
    h("label.field", "At least", input("min_duration", "250ms")),
    h("label.field", "At most", input("max_duration", "5s")),
    h("label.field.where", "Where", where),
    h(
      "label.field",
      "Conditions hold on",
      choice("match", [
        ["", "Any spans"],
        ["span", "The same span"],
      ]),
    ),
    h("button.primary", { id: "search" }, icon("search"), "Search"),
    suggestions(
      service,
      names("/v1/services", "services", "service", () => ({})),
    ),
    suggestions(operation, names("/v1/operations", "operations", "operation", ofService)),
    suggestions(
      where,
      async () => [...(await keys()), ...FIELDS.map((name) => `@${name}`)],
      /[^\s()]*$/,
    ),
    others.length > 0 && h("div.actions.chips", others),
  );
  return form;
}

/** Fetched on focus, so that a search never waits for them. Each replaces what `typed` matches. */
function suggestions(input, fetchNames, typed = /^.*$/) {
  const list = h("datalist", { id: input.getAttribute("list") });
  let names = [];
  function offer() {
    const { 0: word, index } = typed.exec(input.value);
    const fitting = names.filter((name) => name.toLowerCase().includes(word.toLowerCase()));
    fill(
      list,
      fitting
        .slice(0, MOST_SUGGESTIONS)
        .map((name) => h("option", { value: input.value.slice(0, index) + name })),
    );
  }
  input.addEventListener("input", offer);
  input.addEventListener("focus", async () => {
    names = [...new Set(await fetchNames())].filter(Boolean);
    offer();
  });
  return list;
}
