import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { parseAsWritten } from "../core/json.js";
import { param } from "../core/location.js";
import { card, heading, tiles } from "../parts/blocks.js";
import { loaded } from "../parts/states.js";
import { records, table } from "../parts/table.js";
import { firstRows } from "./tables.js";

export function datasetPage() {
  const path = `/v1/datasets/${encodeURIComponent(param("name"))}`;
  const preview = get(`${path}/preview`, { non_finite: "text" }, { parse: parseAsWritten });
  return loaded(Promise.all([get(path), preview]), ([dataset, { rows }]) => [
    heading(
      dataset.name,
      dataset.description,
      h("a.button", { href: firstRows(dataset.name) }, "Query with SQL"),
    ),
    tiles(
      ["Rows", format.count(dataset.rows)],
      ["Files", format.count(dataset.files)],
      ["Size", format.bytes(dataset.bytes)],
      ["Schema revision", dataset.revision],
    ),
    card(
      "Newest rows",
      rows.length ? records(rows) : h("p.none", "No rows have been inserted yet."),
    ),
    card(
      "Columns",
      table(
        [
          { label: "Name", cell: (column) => h("span.title", column.name) },
          {
            label: "Type",
            cell: (column) => [
              h("span.mono", column.type),
              !column.nullable && h("span.muted", " required"),
            ],
          },
          {
            label: "Description",
            wide: true,
            cell: (column) => h("span.note", column.description),
          },
        ],
        dataset.columns,
      ),
    ),
  ]);
}
