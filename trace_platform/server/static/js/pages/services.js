import { latencyCard, volumeCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { step, windowQuery } from "../core/window.js";
import { card, heading } from "../parts/blocks.js";
import { figureColumns, serviceColumn } from "../parts/figures.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice } from "../parts/states.js";
import { table } from "../parts/table.js";

export function servicesPage() {
  const answers = Promise.all([
    get("/v1/services", windowQuery()),
    get("/v1/stats/spans", { ...windowQuery(), step: step() }),
  ]);
  return [heading("Services", null, rangePicker()), loaded(answers, drawServices)];
}

function drawServices([listing, series]) {
  const { services } = listing;
  if (!services.length) return nothingFound("No services in this window", "Try a longer window.");
  const columns = [serviceColumn("Service", "service", true), ...figureColumns(services, "Spans")];
  return [
    staleNotice(listing, series),
    h("div.columns", volumeCard("Spans", series), latencyCard(series)),
    card(format.plural(services.length, "service"), table(columns, services, { order: "-Spans" })),
  ];
}
