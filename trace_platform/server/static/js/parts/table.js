import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { asText, isNumber } from "../core/json.js";
import { toTrace } from "../core/links.js";
import { param, remember } from "../core/location.js";
import { currentVisit } from "../core/visits.js";
import { button, longText } from "./blocks.js";

const ROWS_AT_ONCE = 200;

/**
 * A column is `{label, cell(row), value(row), numeric, wide}`. One with a `value` can be sorted by.
 * `order` is a label, after a minus for descending; `name` is the parameter that remembers it.
 */
export function table(columns, rows, { name = "sort", order = "" } = {}) {
  const holder = h("div.table");
  const { rowsShown } = currentVisit();
  let limit = rowsShown.get(name) ?? ROWS_AT_ONCE;
  order = param(name) || order;

  const classOf = (column) => (column.numeric ? "numeric" : Boolean(column.wide) && "wide");
  const direction = ({ label }) => (order === label ? 1 : order === `-${label}` ? -1 : 0);

  function sortBy(column) {
    const descending = direction(column) ? direction(column) > 0 : column.numeric;
    order = (descending ? "-" : "") + column.label;
    remember({ [name]: order });
    draw();
    holder.querySelector("[aria-sort] button").focus();
  }

  function header(column) {
    const sorted = column.value && { 1: "ascending", "-1": "descending" }[direction(column)];
    return h(
      "th",
      { scope: "col", class: classOf(column), "aria-sort": sorted },
      column.value ? button(column.label, () => sortBy(column)) : column.label,
    );
  }

  function showMore() {
    limit *= 5;
    rowsShown.set(name, limit);
    draw();
  }

  function draw() {
    const by = columns.find((column) => column.value && direction(column));
    const sorted = by
      ? rows.toSorted((a, b) => direction(by) * compare(by.value(a), by.value(b)))
      : rows;
    const line = (row) =>
      h(
        "tr",
        columns.map((column) => h("td", { class: classOf(column) }, column.cell(row))),
      );
    fill(
      holder,
      h(
        "table",
        h("thead", h("tr", columns.map(header))),
        h("tbody", sorted.slice(0, limit).map(line)),
      ),
      rows.length > limit &&
        h(
          "footer",
          `${format.count(limit)} of ${format.plural(rows.length, "row")}`,
          button("Show more", showMore),
        ),
    );
  }

  draw();
  return holder;
}

function compare(a, b) {
  if (a == null || b == null) return (a != null) - (b != null);
  return typeof a === "string" ? a.localeCompare(b) : a - b;
}

/** A sortable column of one numeric field. */
export const figure = (label, field, show = format.count) => ({
  label,
  numeric: true,
  value: (row) => row[field],
  cell: (row) => show(row[field], row),
});

/** Rows of any shape, with each value as it was sent. */
export function records(rows, names = Object.keys(rows[0])) {
  const column = (name) => ({
    label: name,
    numeric: rows.some((row) => isNumber(row[name])),
    cell({ [name]: value }) {
      if (value == null) return h("span.muted", "null");
      const isTrace = name === "trace_id" && /^[0-9a-f]{32}$/.test(value);
      return isTrace ? h("a", { href: toTrace(value) }, value) : longText(asText(value));
    },
  });
  return h("div.records", table(names.map(column), rows));
}
