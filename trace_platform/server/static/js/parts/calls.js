// Calls between services, as the graph's page and a service's page both show them.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { toSection } from "../core/links.js";
import { params } from "../core/location.js";
import { windowQuery } from "../core/window.js";
import { named, serviceLink } from "./blocks.js";

export const getCalls = (filters) => get("/v1/service-graph", { ...windowQuery(), ...filters });

/** `end` is `source` or `target`. Databases, queues and outside services have no page. */
export const kindOf = (edge, end) => edge[`${end}_kind`] ?? "service";

export const endColumn = (label, end, wide = false) => ({
  label,
  wide,
  cell: (edge) =>
    kindOf(edge, end) === "service"
      ? serviceLink(edge[end])
      : h("div.actions", named(edge[end]), h("span.badge", kindOf(edge, end))),
  value: (edge) => edge[end],
});

/** The server gives each edge the TraceQL that finds its calls. */
export function toTracesOfCalls(edge, onlyFailed) {
  const q = !onlyFailed && edge.query;
  // A call passes these if either of its spans does, so they need not hold on any one span.
  return (
    q && toSection("search", { ...params("operation", "status", "errors"), q, by: "span_time" })
  );
}
