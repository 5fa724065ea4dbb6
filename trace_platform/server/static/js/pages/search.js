import { scatter } from "../charts/scatter.js";
import { colorOf } from "../core/colors.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { SEARCH_FILTERS } from "../core/filters.js";
import * as format from "../core/format.js";
import { toSearch, toTrace } from "../core/links.js";
import { changed, go, param, params } from "../core/location.js";
import { windowQuery } from "../core/window.js";
import {
  card,
  dot,
  errorBadge,
  greatest,
  heading,
  meter,
  select,
  serviceLink,
  serviceName,
} from "../parts/blocks.js";
import { environmentPicker } from "../parts/environment.js";
import { searchForm } from "../parts/filters.js";
import { searchHints } from "../parts/hints.js";
import { rangePicker } from "../parts/range.js";
import { loaded, nothingFound, staleNotice } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

const LIMITS = ["50", "200", "1000"];
/** By the API's `sort`: the words for the order and for paging, and the column that shows it. */
const ORDERS = new Map([
  ["", { first: "newest", back: "Newer", on: "Older", column: "-Started" }],
  ["duration", { first: "longest", back: "Longer", on: "Shorter", column: "-Duration" }],
]);
const MOST_DOTS = 8;
const MOST_MATCHES = 3;

/** TraceQL gives only the newest first. */
const chosenOrder = () => (param("q") ? "" : param("first"));

export function searchPage() {
  const limit = param("limit") || LIMITS[1];
  const filters = params(...SEARCH_FILTERS);
  const paging = { ...params("cursor"), sort: chosenOrder(), limit };
  const answer = get("/v1/traces", { ...windowQuery(), ...filters, ...paging });
  const clear =
    Object.keys(filters).length > 0 &&
    h("a.button", { href: toSearch({ environment: null }) }, "Clear the filters");
  return [
    heading("Traces", null, environmentPicker(), rangePicker()),
    searchForm(),
    loaded(answer, async (found) => [
      staleNotice(found),
      found.traces.length
        ? results(found, limit)
        : await nothingFound(
            "No traces match",
            (await searchHints()) || "Try a longer window or fewer filters.",
            clear,
          ),
    ]),
  ];
}

function results(found, limit) {
  const { next_cursor: next, previous_cursor: previous, root_start_times: roots = {} } = found;
  // A trace that a child's wrong clock puts before the window is shown at its root's time.
  const traces = found.traces.map((trace) => {
    const root = roots[trace.trace_id];
    return root ? { ...trace, start_time: root, earliest_time: trace.start_time } : trace;
  });
  const order = ORDERS.get(chosenOrder()) ?? ORDERS.get("");
  const first = select(
    {
      id: "first",
      "aria-label": "Order",
      onchange: () => go(changed({ first: first.value, sort: null })),
    },
    [...ORDERS].map(([value, words]) => [value, `The ${words.first} first`]),
    param("first"),
  );
  const turn = (label, cursor) => cursor && h("a.button", { href: changed({ cursor }) }, label);
  const sizes = [...new Set([...LIMITS, limit])].map((each) => [each, `${each} a page`]);
  const size = select(
    {
      id: "limit",
      "aria-label": "Traces a page",
      onchange: () => go(changed({ limit: size.value })),
    },
    sizes,
    limit,
  );
  const turns = () => [turn(order.back, previous), turn(order.on, next)];
  const amount = format.plural(traces.length, "trace");
  return [
    card(
      "Duration",
      scatter(traces),
      h("span.note", "Click a dot to open its trace; drag to narrow the window"),
    ),
    card(
      next && !previous ? `The ${order.first} ${amount}` : amount,
      [traceTable(traces, order.column), (previous || next) && h("footer.paging", turns())],
      !param("q") && first,
      size,
      turns(),
    ),
  ];
}

const matchingSpans = (trace) => trace.span_sets?.flatMap((set) => set.spans) ?? [];

/** The first spans that a TraceQL query matched in a trace. */
function matches(trace) {
  const spans = matchingSpans(trace).slice(0, MOST_MATCHES);
  const link = (span) =>
    h(
      "div.actions",
      h(
        "a.clipped",
        { href: toTrace(trace.trace_id, span.span_id) },
        `${serviceName(span.service)}: ${span.name}`,
      ),
      h("span.muted", format.duration(span.duration_ns)),
      h(
        "span.muted.clipped",
        Object.entries(span.attributes ?? {}).map(([key, value]) => `${key}=${value} `),
      ),
    );
  const more = trace.matched - spans.length;
  return (
    spans.length > 0 &&
    h("div.matches", spans.map(link), more > 0 && h("span.muted", `and ${format.count(more)} more`))
  );
}

function traceTable(traces, order) {
  const longest = greatest(traces.map((trace) => trace.duration_ns));
  const title = (trace) =>
    h(
      "div.actions",
      h(
        "a.title",
        { href: toTrace(trace.trace_id, matchingSpans(trace)[0]?.span_id), title: trace.root_name },
        trace.root_name || "(no name)",
      ),
      errorBadge(trace.error_count),
      trace.earliest_time &&
        h(
          "span.badge.warning",
          {
            title: `A span starts before the root, at ${format.moment(trace.earliest_time)}. The duration counts from there.`,
          },
          "clock skew",
        ),
      !trace.has_root &&
        h(
          "span.badge",
          { title: "The root span has not arrived, so the earliest span stands in." },
          "no root",
        ),
    );
  const services = ({ services: names }) =>
    h(
      "span.dots",
      { title: names.map(serviceName).join(", ") },
      names.slice(0, MOST_DOTS).map((name) => dot(colorOf(name))),
      h("span.muted", names.length),
    );
  return table(
    [
      {
        label: "Trace",
        wide: true,
        cell: (trace) => [title(trace), matches(trace)],
        value: (trace) => trace.root_name,
      },
      {
        label: "Root service",
        cell: (trace) => serviceLink(trace.root_service),
        value: (trace) => trace.root_service,
      },
      { label: "Services", cell: services },
      figure("Spans", "span_count"),
      figure("Duration", "duration_ns", (nanos) => meter(format.duration(nanos), nanos / longest)),
      {
        label: "Started",
        numeric: true,
        cell: (trace) =>
          h("span.muted", { title: trace.start_time }, format.moment(trace.start_time)),
        value: (trace) => Date.parse(trace.start_time),
      },
      {
        label: "Id",
        cell: (trace) =>
          h(
            "span.mono.muted",
            { title: trace.trace_id },
            trace.trace_id.replace(/^0{16}/, "").slice(0, 8),
          ),
      },
    ],
    traces,
    { order },
  );
}
