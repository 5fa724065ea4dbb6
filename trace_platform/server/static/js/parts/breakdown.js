// A dashboard's figures for each value of a field or an attribute.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { hasText, keyText, withCondition } from "../core/filters.js";
import { toTracesBehind } from "../core/links.js";
import { changed, go, param } from "../core/location.js";
import { attributeKeys } from "../core/names.js";
import { windowQuery } from "../core/window.js";
import { card } from "./blocks.js";
import { completing } from "./completion.js";
import { figureColumns } from "./figures.js";
import { textInput } from "./filters.js";
import { loaded } from "./states.js";
import { table } from "./table.js";

const FIELDS = ["operation", "version", "instance", "environment", "namespace", "status", "kind"];

export function breakdown(filters) {
  const by = param("breakdown") || FIELDS[0];
  const group = FIELDS.includes(by) ? by : `attribute:${by.replace(/^attribute:/, "")}`;
  const answer = get("/v1/stats/spans", { ...windowQuery(), ...filters, group_by: group });
  return card(
    "Breakdown",
    loaded(answer, ({ rows }) => drawRows(rows, by, group, filters)),
    chooser(by),
  );
}

function chooser(by) {
  const input = textInput("breakdown", "Break down by", FIELDS[0]);
  async function offer(typed) {
    const keys = ((await attributeKeys(param("service")))?.keys ?? [])
      .filter(({ scope }) => scope === "span" || scope === "resource")
      .map(({ key, scope }) => ({
        text: FIELDS.includes(key) ? `attribute:${key}` : key,
        note: scope,
      }));
    return { typed, choices: [...FIELDS.map((text) => ({ text })), ...keys] };
  }
  function choose(event) {
    event.preventDefault();
    go(changed({ breakdown: input.value }));
  }
  input.addEventListener("completed", choose);
  input.addEventListener("focus", () => input.value === by && input.select());
  return h(
    "form.actions.chooser",
    { onsubmit: choose },
    h("span.note", "By a field or any attribute"),
    completing(input, offer),
  );
}

function drawRows(rows, by, group, filters) {
  /** The filters that leave only this row's spans, or null if there are none. */
  function narrowed({ [group]: value, overflow }) {
    if (overflow) return null;
    if (group === by && FIELDS.includes(by)) return value ? { ...filters, [by]: value } : null;
    return withCondition(filters, hasText(keyText(group.slice("attribute:".length)), value));
  }
  function name(row) {
    const text = row.overflow ? "(other values)" : (row[group] ?? "(not set)") || "(empty)";
    const only = narrowed(row);
    return h(
      only ? "a.title" : "span",
      { href: only && changed(only), title: text, class: !row[group] && "muted" },
      text,
    );
  }
  const traces = (row, onlyFailed) =>
    narrowed(row) && toTracesBehind({ ...narrowed(row), ...(onlyFailed && { errors: "true" }) });
  const columns = [
    { label: by, wide: true, cell: name, value: (row) => row[group] },
    ...figureColumns(rows, "Spans", "count", undefined, traces),
  ];
  return table(columns, rows, { order: "-Spans" });
}
