import { call, once } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { parseAsWritten } from "../core/json.js";
import { toSql, windowed } from "../core/links.js";
import { pageSignal, param, record } from "../core/location.js";
import { currentVisit } from "../core/visits.js";
import { button, card, heading } from "../parts/blocks.js";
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

const DRAFT = "sql-draft";

/** What was last typed in this tab. Storage may be blocked or full, and then there is none. */
function storedDraft(text) {
  try {
    if (text !== undefined) sessionStorage.setItem(DRAFT, text);
    return sessionStorage.getItem(DRAFT) ?? "";
  } catch {
    return "";
  }
}

export function sqlPage() {
  const linked = param("query") || new URLSearchParams(location.hash.slice(1)).get("query");
  const results = h("div.stack", message("Write a query, or start from an example"));
  const editor = h(
    "textarea",
    {
      id: "query",
      rows: 7,
      required: true,
      spellcheck: "false",
      "aria-label": "Query",
      placeholder: "SELECT … FROM trace_spans",
      oninput: noteDraft,
      onkeydown: (event) =>
        event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
    },
    currentVisit().draft ?? linked ?? storedDraft(),
  );
  const restore = button("Restore my draft", restoreDraft, {
    hidden: [editor.value, ""].includes(storedDraft()),
  });
  let running = new AbortController();
  const cancel = button("Cancel", () => running.abort(), { hidden: true });

  function noteDraft() {
    currentVisit().draft = editor.value;
    storedDraft(editor.value);
    restore.hidden = true;
  }

  function restoreDraft() {
    editor.value = storedDraft();
    noteDraft();
    editor.focus();
  }

  // Only the results are drawn again, so the editor keeps its caret and its undo history.
  function run(query) {
    running.abort();
    const mine = (running = new AbortController());
    // The server cancels a statement when its connection closes.
    const signal = AbortSignal.any([mine.signal, pageSignal()]);
    const options = { body: { query }, parse: parseAsWritten, signal };
    const answer = once(query, () => call("POST", "/v1/sql?non_finite=text", options))
      .catch((error) => (mine.signal.aborted ? null : Promise.reject(error)))
      .finally(() => mine === running && (cancel.hidden = true));
    cancel.hidden = false;
    fill(
      results,
      loaded(answer, (found) => (found ? drawRows(found) : message("The query was cancelled"))),
    );
  }

  function onsubmit(event) {
    event.preventDefault();
    record(toSql(editor.value));
    run(editor.value);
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
      h(
        "div.actions",
        restore,
        h("span.note", "Ctrl+Enter"),
        cancel,
        h("button.primary", { id: "run" }, "Run"),
      ),
    ),
  );
  if (linked) run(linked);
  return [
    heading("SQL", [
      "Read-only, over ",
      h("a", { href: windowed("/ui/tables") }, "every table"),
      ".",
    ]),
    form,
    results,
  ];
}

function drawRows({ rows, columns, truncated }) {
  if (!rows.length) return message("The query gave no rows");
  return [
    truncated && notice("The answer passes the server's limit, so these are only its first rows."),
    card(format.plural(rows.length, "row"), records(rows, columns)),
  ];
}
