// One service's dashboard.

import { latencyCard, seriesCard, volumeCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toSearch, windowed } from "../core/links.js";
import { changed, go, param, params } from "../core/location.js";
import { step, windowQuery } from "../core/window.js";
import { card, chips, heading, select, tiles } from "../parts/blocks.js";
import { figureColumns, serviceColumn } from "../parts/figures.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice } from "../parts/states.js";
import { table } from "../parts/table.js";

const KINDS = [
  ["", "All spans"],
  ["server", "Requests served"],
  ["client", "Calls made"],
  ["consumer", "Messages taken"],
  ["producer", "Messages sent"],
  ["internal", "Internal spans"],
];

export function servicePage() {
  const filters = params("service", "operation", "kind", "environment", "version");
  const stats = (query) => get("/v1/stats/spans", { ...windowQuery(), ...filters, ...query });
  const traces = (query) => toSearch({ ...filters, match: "span", ...query });
  const kind = select(
    { id: "kind", "aria-label": "Kind of span", onchange: () => go(changed({ kind: kind.value })) },
    KINDS,
    param("kind"),
  );
  const answers = Promise.all([stats(), stats({ step: step() }), stats({ group_by: "operation" })]);
  return [
    heading(
      param("service") || "All services",
      h(
        "div.actions",
        h("a", { href: windowed("/ui/services") }, "All services"),
        ["operation", "environment", "version"].map(chips),
      ),
      h("a.button", { href: traces() }, "Traces"),
      h("a.button", { href: traces({ errors: "true" }) }, "Failed traces"),
      kind,
      rangePicker(),
    ),
    loaded(answers, (found) => drawDashboard(...found, traces)),
  ];
}

function drawDashboard(whole, series, { rows: operations }, traces) {
  const [total] = whole.rows;
  if (!total)
    return nothingFound(
      "No such spans in this window",
      "Try a longer window, or another kind of span.",
    );
  const errorRate = {
    label: "Failed",
    color: "var(--bad)",
    value: ([row]) => row.errors / row.count,
  };
  const name = ({ operation, overflow }) =>
    operation
      ? h("a.title", { href: changed({ operation }), title: operation }, operation)
      : h("span.muted", overflow ? "(other names)" : "(no name)");
  const columns = [
    { label: "Operation", wide: true, cell: name, value: (row) => row.operation },
    ...figureColumns(operations, "Spans"),
    {
      label: "Traces",
      cell: ({ operation }) => operation && h("a", { href: traces({ operation }) }, "Search"),
    },
  ];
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
    card("Operations", table(columns, operations, { order: "-Spans" })),
    loaded(get("/v1/service-graph", windowQuery()), ({ edges }) =>
      h(
        "div.columns",
        neighbours("Called by", edges, "target", "source"),
        neighbours("Calls", edges, "source", "target"),
      ),
    ),
  ];
}

function neighbours(title, edges, own, other) {
  const rows = edges.filter((edge) => edge[own] === param("service"));
  const columns = [
    serviceColumn("Service", other, true),
    ...figureColumns(rows, "Calls", "calls", ["p95"]),
  ];
  return card(
    title,
    rows.length
      ? table(columns, rows, { name: `${other}_sort`, order: "-Calls" })
      : h("p.none", "No other service in this window."),
  );
}
