// Usage and cost of models, agents and tools.

import { seriesCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { colorOf } from "../core/colors.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toConversation, toTrace } from "../core/links.js";
import { changed, param, params } from "../core/location.js";
import { step, windowQuery } from "../core/window.js";
import { card, chips, heading, named, sum, tiles } from "../parts/blocks.js";
import { costNotices, costOfCall, costText } from "../parts/cost.js";
import { environmentPicker } from "../parts/environment.js";
import { figureColumns } from "../parts/figures.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice, unlinkedNotice } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

const FILTERS = [
  ...["model", "exact_model", "agent", "tool", "provider", "user"],
  ...["service", "entity", "environment", "where"],
];
const MODEL_OPERATIONS = ["chat", "generate_content", "text_completion", "embeddings", "rerank"];
const MOST_MODELS_DRAWN = 6;
const LISTED = 10;
const TOKENS = [
  figure("Input", "input_tokens", format.compact),
  figure("Output", "output_tokens", format.compact),
];
const COST = figure("Cost", "cost_usd", (cost, row) => costText(cost, row.unpriced_calls));
const INCLUSIVE_COST = figure("With sub-agents", "inclusive_cost_usd", (cost, row) =>
  costText(cost, row.inclusive_unpriced_calls),
);

const ask = (path, query) => get(path, { ...windowQuery(), ...params(...FILTERS), ...query });
const stats = (query) => ask("/v1/stats/genai", query);

export function genaiPage() {
  const answers = Promise.all([
    stats(),
    stats({ group_by: "model" }),
    stats({ group_by: "model", step: step() }),
  ]);
  const chosen = FILTERS.filter((name) => name !== "environment").map(chips);
  return [
    heading("GenAI", null, chosen, environmentPicker(), rangePicker()),
    loaded(answers, drawUsage),
  ];
}
genaiPage.filters = FILTERS;

function drawUsage([whole, byModel, series]) {
  const [total] = whole.rows;
  if (!total) {
    return nothingFound(
      "No GenAI calls in this window",
      "Calls show here when spans follow the conventions of OpenTelemetry GenAI, OpenInference, OpenLLMetry, Langfuse or the Vercel AI SDK.",
    );
  }
  const tokens = (label, name, color) => ({ label, color, value: (rows) => sum(rows, name) });
  return [
    staleNotice(whole, series),
    unlinkedNotice(whole),
    tiles(
      ["Cost", costText(total.cost_usd, total.unpriced_calls)],
      ["Model calls", format.count(total.model_calls)],
      ["Input tokens", format.compact(total.input_tokens)],
      ["Output tokens", format.compact(total.output_tokens)],
      ["Read from cache", format.compact(total.cache_read_tokens)],
      ["Errors", format.percent(total.errors / total.calls), total.errors],
    ),
    costNotices(total, whole.unknown_usage),
    h(
      "div.columns",
      seriesCard(
        total.unpriced_calls ? "Cost of priced calls" : "Cost",
        series,
        costSeries(byModel.rows),
        { show: format.dollars, whole: false },
      ),
      seriesCard("Tokens", series, [
        tokens("Input", "input_tokens", "var(--chart)"),
        tokens("Output", "output_tokens", "#14a99a"),
      ]),
    ),
    breakdown("Models", "model", MODEL_OPERATIONS, byModel),
    breakdown("Agents", "agent", "invoke_agent", stats({ group_by: "agent" })),
    breakdown("Tools", "tool", "execute_tool"),
    ranking("Conversations by cost", "conversation", toConversation),
    ranking("Users by cost", "user", (user) => changed({ user })),
    loaded(ask("/v1/genai/spans", { limit: LISTED }), ({ spans }) => latestCalls(spans)),
  ];
}

function costSeries(models) {
  const priced = models.filter((row) => row.cost_usd).sort((a, b) => b.cost_usd - a.cost_usd);
  const drawn = priced.slice(0, MOST_MODELS_DRAWN).map((row) => row.model);
  const costOf = (test) => (rows) =>
    sum(
      rows.filter((row) => test(row.model)),
      "cost_usd",
    );
  const series = drawn.map((model) => ({
    label: model ?? "(no model)",
    color: colorOf(model),
    value: costOf((each) => each === model),
  }));
  const others = {
    label: "Others",
    color: "var(--muted)",
    value: costOf((each) => !drawn.includes(each)),
  };
  return priced.length > drawn.length ? [...series, others] : series;
}

/** Calls and latency are of the operations named. Usage is of all that was done under each name. */
function breakdown(title, name, operation, usage) {
  return loaded(Promise.all([stats({ group_by: name, operation }), usage]), ([own, all]) => {
    const figures = new Map(own.rows.map((row) => [row[name], row]));
    // What was spent under no name has a row too, so that the table adds up to the total.
    const rows = (all ?? own).rows
      .filter((row) => row[name] || (all && (row.cost_usd || row.unpriced_calls)))
      .map((row) => {
        const { calls, errors, p50_ns, p95_ns } = figures.get(row[name]) ?? {};
        return { ...row, calls, errors, p50_ns, p95_ns };
      });
    const filter = name === "model" ? "exact_model" : name;
    const first = {
      label: "Name",
      wide: true,
      cell: (row) =>
        row[name]
          ? named(row[name], changed({ [filter]: row[name] }))
          : h("span.muted", name === "agent" ? "Outside any agent" : `No ${name}`),
      value: (row) => row[name],
    };
    // A filter on models or tools hides an agent's own spans, which is not to say it never ran.
    const ifKnown = (column) => ({
      ...column,
      cell: (row) => (row.calls ? column.cell(row) : h("span.muted", "–")),
    });
    const columns = [
      first,
      ...(figures.size ? figureColumns(rows, "Calls", "calls", ["p50", "p95"]).map(ifKnown) : []),
      ...(all ? [...TOKENS, COST] : []),
      ...(name === "agent" ? [INCLUSIVE_COST] : []),
    ];
    const order = figures.size ? "-Calls" : "-Cost";
    return rows.length > 0 && card(title, table(columns, rows, { name: `${name}_sort`, order }));
  });
}

/** The server ranks the whole window, so the columns cannot be sorted here. */
function ranking(title, name, linkTo) {
  const place = `${name}_page`;
  const cursor = param(place) || null;
  const answer = stats({ group_by: name, order_by: "cost_usd", limit: LISTED, cursor });
  return loaded(answer, ({ rows, next_cursor: next }) => {
    if (!cursor && !rows.some((row) => row[name])) return null;
    const first = {
      label: "Name",
      wide: true,
      cell: ({ [name]: id }) =>
        id ? h("a.title", { href: linkTo(id) }, id) : h("span.muted", `No ${name}`),
    };
    const columns = [first, figure("Calls", "calls"), ...TOKENS, COST];
    // The other ranking stays at its page.
    const turn = (label, to) => {
      const href = changed({ ...params("conversation_page", "user_page"), [place]: to });
      return h("a", { id: `${place}_${label}`, href }, label);
    };
    return card(
      title,
      table(
        columns.map((column) => ({ ...column, value: null })),
        rows,
        { name: `${name}_sort` },
      ),
      cursor && turn("Costliest", null),
      next && turn("Next", next),
    );
  });
}

function latestCalls(calls) {
  const title = (call) =>
    h(
      "div.actions",
      h("a.title", { href: toTrace(call.trace_id, call.span_id) }, call.span_name || "(no name)"),
      call.error_type && h("span.badge.bad", call.error_type),
    );
  // The tokens of an agent's run are counted on the calls within it, so its own are not a zero.
  const ownTokens = (column) => ({
    ...column,
    cell: (call) => (call.input_tokens || call.output_tokens ? column.cell(call) : "–"),
  });
  return card(
    "Latest calls",
    table(
      [
        { label: "Call", wide: true, cell: title },
        figure("Duration", "duration_ns", format.duration),
        ...TOKENS.map(ownTokens),
        figure("Cost", "cost_usd", (_, call) => costOfCall(call)),
        {
          label: "Started",
          numeric: true,
          cell: (call) => h("span.muted", format.moment(call.start_time)),
        },
      ],
      calls,
      { name: "call_sort" },
    ),
  );
}
