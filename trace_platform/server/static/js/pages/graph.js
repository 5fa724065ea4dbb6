import { FAILING_SHARE, serviceGraph } from "../charts/graph.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { spanFilters } from "../core/filters.js";
import * as format from "../core/format.js";
import { windowQuery } from "../core/window.js";
import { card, heading } from "../parts/blocks.js";
import { endColumn, getCalls, toTracesOfCalls } from "../parts/calls.js";
import { environmentPicker } from "../parts/environment.js";
import { figureColumns } from "../parts/figures.js";
import { filterBar } from "../parts/filters.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, notice, staleNotice, unlinkedNotice } from "../parts/states.js";
import { table } from "../parts/table.js";

const MOST_DRAWN = 300;

export function graphPage() {
  const answers = Promise.all([
    getCalls(spanFilters()),
    get("/v1/stats/spans", { ...windowQuery(), ...spanFilters(), group_by: "service" }),
  ]);
  return [
    heading("Service graph", null, environmentPicker(), rangePicker()),
    filterBar(),
    loaded(answers, drawGraph),
  ];
}

function drawGraph([graph, { rows: services }]) {
  const { edges } = graph;
  if (!edges.length) {
    return nothingFound(
      "No calls between services",
      "A call shows here when a span's parent belongs to another service. Check the filters, and that your services pass the trace context on.",
    );
  }
  const busiest = (rows, field) =>
    rows.toSorted((a, b) => b[field] - a[field]).slice(0, MOST_DRAWN);
  const columns = [
    endColumn("Caller", "source"),
    endColumn("Called", "target", true),
    ...figureColumns(edges, "Calls", "calls", undefined, toTracesOfCalls),
  ];
  return [
    staleNotice(graph),
    unlinkedNotice(graph),
    Math.max(edges.length, services.length) > MOST_DRAWN &&
      notice(
        `The drawing has the ${MOST_DRAWN} busiest pairs and services. The table has every pair.`,
      ),
    card(
      format.plural(services.length, "service"),
      serviceGraph(busiest(edges, "calls"), busiest(services, "count")),
      h(
        "span.note",
        `A thicker line is more calls; on a red one, ${format.percent(FAILING_SHARE)} or more fail. Click a line for its traces`,
      ),
    ),
    card("Calls", table(columns, edges, { order: "-Calls" })),
  ];
}
