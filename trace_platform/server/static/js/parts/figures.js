// The columns that tables of services, operations, calls and models share.

import * as format from "../core/format.js";
import { errorShare, greatest, meter, serviceLink } from "./blocks.js";
import { figure } from "./table.js";

export const serviceColumn = (label, field, wide = false) => ({
  label,
  wide,
  cell: (row) => serviceLink(row[field]),
  value: (row) => row[field],
});

export function figureColumns(rows, label, field = "count", percentiles = ["p50", "p95", "p99"]) {
  const most = greatest(rows.map((row) => row[field]));
  return [
    figure(label, field, (count) => meter(format.count(count), count / most)),
    {
      label: "Errors",
      numeric: true,
      cell: (row) => errorShare(row.errors, row[field]),
      value: (row) => row.errors / (row[field] || 1),
    },
    ...percentiles.map((name) => figure(name, `${name}_ns`, format.duration)),
  ];
}
