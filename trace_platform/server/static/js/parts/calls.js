// Calls between services, as the graph's page and a service's page both show them.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { toSearch } from "../core/links.js";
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

export const toTracesOfCalls = (edge, onlyFailed) =>
  !onlyFailed && edge.traces && toSearch(edge.traces);
