import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toSql } from "../core/links.js";
import { go, param } from "../core/location.js";
import { card, heading } from "../parts/blocks.js";
import { loaded, message, notice } from "../parts/states.js";
import { records } from "../parts/table.js";

const EXAMPLES = {
  "Slowest spans":
    "SELECT trace_id, service_name, span_name, duration_ns / 1e6 AS ms\nFROM trace_spans\nWHERE start_time > now() - INTERVAL '1 hour'\nORDER BY duration_ns DESC\nLIMIT 20",
  "Errors by route":
    "SELECT attributes['http.route'] AS route, count(*) AS errors\nFROM trace_spans\nWHERE status_code = 2 AND start_time > now() - INTERVAL '1 day'\nGROUP BY route\nORDER BY errors DESC",
  "Spans by day":
    "SELECT partition_date, count(*) AS spans\nFROM trace_spans\nGROUP BY partition_date\nORDER BY partition_date DESC",
};

export function sqlPage() {
  const query = param("query");
  const editor = h(
    "textarea",
    {
      id: "query",
      rows: 7,
      required: true,
      spellcheck: "false",
      "aria-label": "Query",
      placeholder: "SELECT … FROM trace_spans",
      onkeydown: (event) =>
        event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
    },
    query,
  );
  function onsubmit(event) {
    event.preventDefault();
    go(toSql(editor.value));
  }
  const form = h(
    "form.card.editor",
    { onsubmit },
    editor,
    h(
      "div.toolbar",
      Object.entries(EXAMPLES).map(([label, text]) =>
        h("a.button.plain", { href: toSql(text) }, label),
      ),
      h("div.actions", h("span.note", "Ctrl+Enter"), h("button.primary", { id: "run" }, "Run")),
    ),
  );
  return [
    heading("SQL", ["Read-only, over ", h("a", { href: "/ui/tables" }, "every table"), "."]),
    form,
    query
      ? loaded(call("POST", "/v1/sql", { body: { query } }), drawRows)
      : message("Write a query, or start from an example"),
  ];
}

function drawRows({ rows, columns, truncated }) {
  if (!rows.length) return message("The query gave no rows");
  return [
    truncated && notice("The answer passes the server's limit, so these are only its first rows."),
    card(format.plural(rows.length, "row"), records(rows, columns)),
  ];
}
