import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toSql } from "../core/links.js";
import { address } from "../core/location.js";
import { card, heading } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { loaded } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

export const firstRows = (name) => toSql(`SELECT *\nFROM ${name}\nLIMIT 20`);

export function tablesPage() {
  return [
    heading("Tables", "Open Delta tables, which any Delta reader can also read from the lake."),
    loaded(Promise.all([get("/v1/tables"), get("/v1/datasets")]), drawTables),
  ];
}

function drawTables([{ tables, dagster_url: dagster }, { datasets }]) {
  const inDagster = (path, label) =>
    dagster &&
    h(
      "a.outside",
      { href: dagster.replace(/\/$/, "") + path, target: "_blank", rel: "noreferrer" },
      label,
      icon("outside"),
    );
  const columns = (title) => [
    {
      label: "Name",
      wide: true,
      cell: (row) => [title(row), h("div.note", row.description)],
      value: (row) => row.name,
    },
    figure("Rows", "rows"),
    figure("Files", "files"),
    figure("Size", "bytes", format.bytes),
    figure("Version", "version"),
    {
      label: "Open in",
      cell: (row) =>
        h(
          "div.actions.links",
          h("a", { href: firstRows(row.name) }, "SQL"),
          inDagster(`/assets/${row.table ?? row.name}`, "Dagster"),
        ),
    },
  ];
  const dataset = ({ name }) => h("a.title", { href: address("/ui/dataset", { name }) }, name);
  return [
    card(
      "Built in",
      table(
        columns((row) => h("span.title", row.name)),
        tables,
      ),
      inDagster("/asset-groups", "Lineage in Dagster") ??
        h("span.note", "Set TRACE_PLATFORM_DAGSTER_URL for links to Dagster"),
    ),
    card(
      "Datasets",
      datasets.length
        ? table(columns(dataset), datasets, { name: "dataset_sort" })
        : h(
            "p.none",
            "A dataset is a table of your own records, to join with traces. Register one with ",
            h("code", "trace-platform datasets register"),
            ".",
          ),
    ),
  ];
}
