// The columns that tables of services, operations, calls and models share.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { errorShare, greatest, meter, serviceLink } from "./blocks.js";
import { figure } from "./table.js";

export const serviceColumn = (label, field, wide = false) => ({
  label,
  wide,
  cell: (row) => serviceLink(row[field]),
  value: (row) => row[field],
});

/** `traces(row, onlyFailed)` gives the address of the traces behind a row, if there is one. */
export function figureColumns(
  rows,
  label,
  field = "count",
  percentiles = ["p50", "p95", "p99"],
  traces = () => null,
) {
  const most = greatest(rows.map((row) => row[field]));
  const linked = (href, title, content) =>
    href ? h("a.figure", { href, title }, content) : content;
  return [
    figure(label, field, (count, row) =>
      linked(traces(row, false), "Show these traces", meter(format.count(count), count / most)),
    ),
    {
      label: "Errors",
      numeric: true,
      cell: (row) =>
        linked(
          row.errors > 0 && traces(row, true),
          "Show the failed traces",
          errorShare(row.errors, row[field]),
        ),
      value: (row) => row.errors / (row[field] || 1),
    },
    ...percentiles.map((name) => figure(name, `${name}_ns`, format.duration)),
  ];
}
