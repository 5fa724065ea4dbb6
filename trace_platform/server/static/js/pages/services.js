import { latencyCard, volumeCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { spanFilters } from "../core/filters.js";
import * as format from "../core/format.js";
import { toSection, toTracesBehind } from "../core/links.js";
import { step, windowQuery } from "../core/window.js";
import { card, heading } from "../parts/blocks.js";
import { environmentPicker } from "../parts/environment.js";
import { figureColumns, serviceColumn } from "../parts/figures.js";
import { filterBar } from "../parts/filters.js";
import { searchHints } from "../parts/hints.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice } from "../parts/states.js";
import { table } from "../parts/table.js";

export function servicesPage() {
  const stats = (query) => get("/v1/stats/spans", { ...windowQuery(), ...spanFilters(), ...query });
  const answers = Promise.all([stats({ group_by: "service" }), stats({ step: step() })]);
  return [
    heading(
      "Services",
      null,
      h("a.button", { href: toSection("differences", spanFilters()) }, "What differs?"),
      environmentPicker(),
      rangePicker(),
    ),
    filterBar(),
    loaded(answers, drawServices),
  ];
}

async function drawServices([listing, series]) {
  const { rows } = listing;
  if (!rows.length) {
    const advice = (await searchHints()) || "Try a longer window or fewer filters.";
    return nothingFound("No services in this window", advice);
  }
  const traces = ({ service }, onlyFailed) =>
    service && toTracesBehind({ service, ...(onlyFailed && { errors: "true" }) });
  const columns = [
    serviceColumn("Service", "service", true),
    ...figureColumns(rows, "Spans", "count", undefined, traces),
  ];
  return [
    staleNotice(listing, series),
    h("div.columns", volumeCard("Spans", series), latencyCard(series)),
    card(format.plural(rows.length, "service"), table(columns, rows, { order: "-Spans" })),
  ];
}
