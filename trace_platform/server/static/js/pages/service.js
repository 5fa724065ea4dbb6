// One service's dashboard.

import { latencyCard, seriesCard, volumeCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { ALL_KINDS, spanFilters } from "../core/filters.js";
import * as format from "../core/format.js";
import { toSection, toTracesBehind } from "../core/links.js";
import { changed, param, params } from "../core/location.js";
import { step, windowQuery } from "../core/window.js";
import { card, heading, sum, tiles } from "../parts/blocks.js";
import { breakdown } from "../parts/breakdown.js";
import { endColumn, getCalls, kindOf, toTracesOfCalls } from "../parts/calls.js";
import { environmentPicker } from "../parts/environment.js";
import { figureColumns } from "../parts/figures.js";
import { filterBar } from "../parts/filters.js";
import { searchHints } from "../parts/hints.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice } from "../parts/states.js";
import { table } from "../parts/table.js";

const KINDS = new Map([
  ["server", "Requests served"],
  ["consumer", "Messages taken"],
  ["client", "Calls made"],
  ["producer", "Messages sent"],
  ["internal", "Internal spans"],
]);

const stats = (query) => get("/v1/stats/spans", { ...windowQuery(), ...query });

export function servicePage() {
  const byKind = stats({ ...spanFilters(), kind: null, group_by: "kind" });
  return [
    heading(
      param("service") || "All services",
      h("a", { href: toSection("services") }, "All services"),
      environmentPicker(),
      rangePicker(),
    ),
    filterBar("service", "kind"),
    loaded(byKind, drawKinds),
  ];
}

async function drawKinds({ rows }) {
  if (!rows.length) {
    const advice = (await searchHints()) || "Try a longer window or fewer filters.";
    return nothingFound("No such spans in this window", advice);
  }
  const ofKind = (kind) => rows.filter((row) => kind === ALL_KINDS || row.kind === kind);
  // What a service does for others says most about its health.
  const first = ["server", "consumer"].find((kind) => ofKind(kind).length) ?? ALL_KINDS;
  const chosen = params("kind").kind ?? [first];
  const filters = { ...spanFilters(), kind: chosen.includes(ALL_KINDS) ? null : chosen };
  const tab = ([kind, label]) =>
    (ofKind(kind).length > 0 || chosen.includes(kind)) &&
    h(
      "a",
      { id: kind, href: changed({ kind }), "aria-current": chosen.includes(kind) && "true" },
      label,
      h("span.note", format.compact(sum(ofKind(kind), "count"))),
    );
  const answers = Promise.all([stats(filters), stats({ ...filters, step: step() })]);
  return [
    h(
      "div.heading",
      h(
        "nav.tabs",
        { "aria-label": "Kind of span" },
        [...KINDS, [ALL_KINDS, "All spans"]].map(tab),
      ),
      h(
        "div.actions",
        h("a.button", { href: toTracesBehind(filters) }, "Traces"),
        h("a.button", { href: toTracesBehind({ ...filters, errors: "true" }) }, "Failed traces"),
        h("a.button", { href: toSection("differences", filters) }, "What differs?"),
      ),
    ),
    loaded(answers, (found) => drawDashboard(...found, filters)),
  ];
}

function drawDashboard(whole, series, filters) {
  const [total] = whole.rows;
  if (!total) return nothingFound("No such spans in this window", "Try another kind of span.");
  const errorRate = {
    label: "Failed",
    color: "var(--bad)",
    value: ([row]) => row.errors / row.count,
  };
  return [
    staleNotice(whole, series),
    tiles(
      ["Spans", format.count(total.count)],
      ["Errors", format.percent(total.errors / total.count), total.errors],
      ...["p50", "p95", "p99"].map((each) => [
        `${each} latency`,
        format.duration(total[`${each}_ns`]),
      ]),
    ),
    h(
      "div.columns",
      volumeCard("Spans", series),
      seriesCard("Error rate", series, [errorRate], { lines: true, show: format.percent }),
      latencyCard(series),
    ),
    breakdown(filters),
    param("service") &&
      loaded(getCalls({ ...filters, kind: null }), ({ edges }) =>
        h(
          "div.columns",
          neighbours("Called by", edges, "target", "source"),
          neighbours("Calls", edges, "source", "target"),
        ),
      ),
  ];
}

function neighbours(title, edges, own, other) {
  const rows = edges.filter(
    (edge) => edge[own] === param("service") && kindOf(edge, own) === "service",
  );
  const columns = [
    endColumn("Name", other, true),
    ...figureColumns(rows, "Calls", "calls", ["p95"], toTracesOfCalls),
  ];
  return card(
    title,
    rows.length
      ? table(columns, rows, { name: `${other}_sort`, order: "-Calls" })
      : h("p.none", "No such calls in this window."),
    h("span.note", "From every kind of span"),
  );
}
