// Usage and cost of models, agents and tools.

import { seriesCard } from "../charts/series.js";
import { get } from "../core/api.js";
import { colorOf } from "../core/colors.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toConversation, toTrace } from "../core/links.js";
import { changed, params } from "../core/location.js";
import { step, windowQuery } from "../core/window.js";
import { card, chips, heading, named, sum, tiles } from "../parts/blocks.js";
import { figureColumns } from "../parts/figures.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, notice, staleNotice } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

const FILTERS = ["model", "agent", "tool", "provider", "service", "entity"];
const MODEL_OPERATIONS = ["chat", "generate_content", "text_completion", "embeddings", "rerank"];
const MOST_MODELS_DRAWN = 6;
const RECENT_CALLS = 200;
const LISTED = 10;
const USAGE = [
  figure("Input", "input_tokens", format.compact),
  figure("Output", "output_tokens", format.compact),
  figure("Cost", "cost_usd", format.dollars),
];

const ask = (path, query) => get(path, { ...windowQuery(), ...params(...FILTERS), ...query });
const stats = (query) => ask("/v1/stats/genai", query);

export function genaiPage() {
  const answers = Promise.all([
    stats(),
    stats({ group_by: "model" }),
    stats({ group_by: "model", step: step() }),
  ]);
  return [heading("GenAI", null, FILTERS.map(chips), rangePicker()), loaded(answers, drawUsage)];
}

function drawUsage([whole, byModel, series]) {
  const [total] = whole.rows;
  if (!total) {
    return nothingFound(
      "No GenAI calls in this window",
      "Calls show here when spans follow the conventions of OpenTelemetry GenAI, OpenInference, OpenLLMetry or the Vercel AI SDK.",
    );
  }
  const tokens = (label, name, color) => ({ label, color, value: (rows) => sum(rows, name) });
  return [
    staleNotice(whole, series),
    tiles(
      ["Cost", format.dollars(total.cost_usd)],
      ["Model calls", format.count(total.model_calls)],
      ["Input tokens", format.compact(total.input_tokens)],
      ["Output tokens", format.compact(total.output_tokens)],
      ["Read from cache", format.compact(total.cache_read_tokens)],
      ["Errors", format.percent(total.errors / total.calls), total.errors],
    ),
    total.unpriced_calls > 0 &&
      notice(
        `The cost leaves out ${format.plural(total.unpriced_calls, "call")} with no known price. TRACE_PLATFORM_MODEL_PRICES adds prices.`,
      ),
    h(
      "div.columns",
      seriesCard("Cost", series, costSeries(byModel.rows), { show: format.dollars, whole: false }),
      seriesCard("Tokens", series, [
        tokens("Input", "input_tokens", "var(--chart)"),
        tokens("Output", "output_tokens", "#14a99a"),
      ]),
    ),
    breakdown("Models", "model", MODEL_OPERATIONS, byModel),
    breakdown("Agents", "agent", "invoke_agent", stats({ group_by: "agent" })),
    breakdown("Tools", "tool", "execute_tool"),
    loaded(ask("/v1/genai/spans", { limit: RECENT_CALLS }), ({ spans }) => [
      conversations(spans),
      latestCalls(spans),
    ]),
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
    const rows = (all ?? own).rows
      .filter((row) => row[name])
      .map((row) => {
        const { calls = 0, errors = 0, p50_ns, p95_ns } = figures.get(row[name]) ?? {};
        return { ...row, calls, errors, p50_ns, p95_ns };
      });
    const first = {
      label: "Name",
      wide: true,
      cell: (row) => named(row[name], changed({ [name]: row[name] })),
      value: (row) => row[name],
    };
    const columns = [
      first,
      ...figureColumns(rows, "Calls", "calls", ["p50", "p95"]),
      ...(all ? USAGE : []),
    ];
    return (
      rows.length > 0 &&
      card(title, table(columns, rows, { name: `${name}_sort`, order: "-Calls" }))
    );
  });
}

function conversations(calls) {
  const latest = [
    ...Map.groupBy(
      calls.filter((call) => call.conversation_id),
      (call) => call.conversation_id,
    ),
  ].slice(0, LISTED);
  if (!latest.length) return null;
  return loaded(
    stats({ group_by: "conversation", conversation: latest.map(([id]) => id) }),
    ({ rows }) => {
      const figures = new Map(rows.map((row) => [row.conversation, row]));
      const listed = latest.map(([id, [last]]) => ({ id, last, ...figures.get(id) }));
      return card(
        "Latest conversations",
        table(
          [
            {
              label: "Conversation",
              wide: true,
              cell: ({ id }) => h("a.title", { href: toConversation(id) }, id),
            },
            { label: "Agent", cell: ({ last }) => last.agent },
            figure("Calls", "calls"),
            ...USAGE,
            {
              label: "Last call",
              numeric: true,
              cell: ({ last }) => h("span.muted", format.moment(last.start_time)),
            },
          ],
          listed,
          { name: "conversation_sort" },
        ),
      );
    },
  );
}

function latestCalls(calls) {
  const title = (call) =>
    h(
      "div.actions",
      h("a.title", { href: toTrace(call.trace_id, call.span_id) }, call.span_name || "(no name)"),
      call.error_type && h("span.badge.bad", call.error_type),
    );
  return card(
    "Latest calls",
    table(
      [
        { label: "Call", wide: true, cell: title },
        figure("Duration", "duration_ns", format.duration),
        ...USAGE,
        {
          label: "Started",
          numeric: true,
          cell: (call) => h("span.muted", format.moment(call.start_time)),
        },
      ],
      calls.slice(0, LISTED),
      { name: "call_sort" },
    ),
  );
}
