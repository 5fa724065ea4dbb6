// What sets slow or failed spans apart from the rest.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { hasText, keyText, spanFilters, withCondition } from "../core/filters.js";
import * as format from "../core/format.js";
import { toService, toTracesBehind } from "../core/links.js";
import { changed, go, param } from "../core/location.js";
import { windowQuery } from "../core/window.js";
import { card, heading, meter } from "../parts/blocks.js";
import { completing } from "../parts/completion.js";
import { environmentPicker } from "../parts/environment.js";
import { filterBar, textInput } from "../parts/filters.js";
import { rangePicker } from "../parts/range.js";
import { loaded, message, nothingFound } from "../parts/states.js";
import { suggest } from "../parts/suggestions.js";
import { figure, table } from "../parts/table.js";

const FAILED = "@status = error";

export function differencesPage() {
  const whole = get("/v1/stats/spans", { ...windowQuery(), ...spanFilters() });
  return [
    heading(
      "What differs?",
      "The attribute values that are commoner in the selected spans than in the rest.",
      param("service") &&
        h("a.button", { href: toService(param("service"), spanFilters()) }, "Dashboard"),
      environmentPicker(),
      rangePicker(),
    ),
    filterBar(),
    loaded(whole, drawSelection),
  ];
}

/** A condition for the spans that take longer than a percentile, to three digits. */
const slowerThan = (nanos) => `@duration > ${Number((nanos / 1e6).toPrecision(3))}ms`;

function drawSelection({ rows: [total] }) {
  if (!total)
    return nothingFound("No spans in this window", "Try a longer window or fewer filters.");
  const presets = [
    ["Failed", FAILED],
    ["Slower than p50", slowerThan(total.p50_ns)],
    ["Slower than p95", slowerThan(total.p95_ns)],
    ["Slower than p99", slowerThan(total.p99_ns)],
  ];
  const select = param("select") || (total.errors ? FAILED : slowerThan(total.p95_ns));
  const [current] = presets.find(([, condition]) => condition === select) ?? [];
  const preset = ([label, condition]) =>
    h(
      "a",
      { href: changed({ select: condition }), "aria-current": label === current && "true" },
      label,
    );
  const input = textInput("select", "Selected spans", "@duration > 2s", select);
  function onsubmit(event) {
    event.preventDefault();
    go(changed({ select: input.value }));
  }
  // It reads only spans, so it is never stale.
  const query = { ...windowQuery(), allow_stale: null, ...spanFilters(), select };
  const answer = get("/v1/stats/differences", query);
  return [
    h(
      "form.filter-bar.where",
      { onsubmit },
      h("nav.tabs", { "aria-label": "Selections" }, presets.map(preset)),
      completing(input, (before) => suggest(before, param("service"))),
      h("button", "Compare"),
    ),
    loaded(answer, (found) => drawDifferences(found, select)),
  ];
}

function drawDifferences({ differences, selected, others }, select) {
  if (!selected || !others) {
    const title = selected ? "Every span is selected" : "No span is selected";
    return message(title, h("p", "There is nothing to compare. Try another selection."));
  }
  const title = `${format.plural(selected, "selected span")} beside ${format.count(others)} more`;
  if (!differences.length)
    return card(title, h("p.none", "No value is commoner among them by more than chance."));
  const share = (label, field, total) =>
    figure(label, field, (count) =>
      h(
        "span",
        { class: field, title: format.plural(count, "span") },
        meter(format.percent(count / total), count / total),
      ),
    );
  const selection = withCondition(spanFilters(), select);
  const traces = ({ scope, key, value }) =>
    toTracesBehind(
      scope === "field"
        ? { ...selection, [key]: value }
        : withCondition(selection, hasText(`${scope}:${keyText(key)}`, value)),
    );
  const columns = [
    {
      label: "Attribute",
      cell: ({ key, scope }) => [h("span.title", { title: key }, key), " ", h("span.note", scope)],
    },
    {
      label: "Value",
      wide: true,
      cell: ({ value }) => h("span.mono", { title: value }, value || "(empty)"),
    },
    share("Of the selected", "selected", selected),
    share("Of the rest", "others", others),
    { label: "Traces", cell: (row) => h("a", { href: traces(row) }, "Search") },
  ];
  return card(title, h("div.differences", table(columns, differences)));
}
