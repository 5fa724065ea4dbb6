// OTLP/JSON as the waterfall needs it. Times are BigInts, and integers stay text.

import * as format from "../core/format.js";
import { around } from "../core/window.js";
import { arrange } from "./tree.js";

const STATUS_ERROR = 2;
/** Clocks that agree within this are as good as hosts' clocks get. */
const LEAST_SKEW = 1_000_000n;
/** A span this long before its root would squeeze every other bar out of sight. */
const FAR_SKEW = 60_000_000_000n;

/** `spans` are in tree order, with `from` and `to` in nanoseconds since the trace's `start`. */
export function readTrace(document) {
  const spans = arrange(
    document.resourceSpans.flatMap(({ resource = {}, scopeSpans }) => {
      const service = resource.attributes?.findLast(({ key }) => key === "service.name");
      const name = service ? valueText(service.value) : null;
      return scopeSpans.flatMap(({ scope = {}, spans: raw }) =>
        raw.map((each) => readSpan(each, name, resource, scope)),
      );
    }),
  );
  markSkew(spans);
  const timed = spans.filter((span) => span.isPlaced);
  const start = timed.reduce(
    (first, span) => (span.start < first ? span.start : first),
    timed[0]?.start ?? 0n,
  );
  const uses = new Map();
  let length = 0;
  spans.forEach((span, index) => {
    // Spans may share an id, and the address must still name one of them.
    const use = (uses.get(span.id) ?? 0) + 1;
    uses.set(span.id, use);
    Object.assign(span, {
      index,
      key: use > 1 ? `${span.id}.${use}` : span.id,
      size: 1,
      hidesError: false,
    });
    if (!span.isPlaced) return;
    span.from = Number(span.start - start);
    span.to = span.from + Number(span.duration);
    length = Math.max(length, span.to);
  });
  for (const span of spans.toReversed()) {
    if (!span.parent) continue;
    span.parent.size += span.size;
    span.parent.hidesError ||= span.failed || span.hidesError;
  }
  return { spans, start, length, around: start ? around(Number(start / 1_000_000n)) : {} };
}

/** Gives each span its `skew`, how long before its parent it starts, and whether it has a bar. */
function markSkew(spans) {
  for (const span of spans) {
    const { parent, start } = span;
    const early = start && parent?.start ? parent.start - start : 0n;
    span.skew = early > LEAST_SKEW ? early : 0n;
    span.rootStart = parent?.rootStart || start;
    span.isPlaced = start > 0n && span.rootStart - start < FAR_SKEW;
  }
}

/** Why a span has no duration, if it has none. */
function timeFault(start, end) {
  if (!start) return "no time recorded";
  if (!end) return "no end recorded";
  return end < start ? `ends ${format.duration(start - end)} before it starts` : null;
}

export const durationText = (span) => span.timeFault ?? format.duration(span.duration);

function readSpan(raw, service, resource, scope) {
  const [start, end] = [BigInt(raw.startTimeUnixNano ?? 0), BigInt(raw.endTimeUnixNano ?? 0)];
  return {
    raw,
    service,
    resource,
    scope,
    start,
    duration: start && end > start ? end - start : 0n,
    timeFault: timeFault(start, end),
    id: raw.spanId,
    parentId: /[^0]/.test(raw.parentSpanId ?? "") ? raw.parentSpanId : null,
    name: raw.name || "(no name)",
    kind: raw.kind ?? 0,
    failed: raw.status?.code === STATUS_ERROR,
  };
}

/** The name of an AnyValue's type, such as `int`, or `empty`. */
export const valueType = (value) => Object.keys(value ?? {})[0]?.replace(/Value$/, "") ?? "empty";

export function valueText(value, nested = false) {
  const type = valueType(value);
  if (type === "empty") return "null";
  const inner = value[`${type}Value`];
  if (type === "array")
    return `[${(inner.values ?? []).map((each) => valueText(each, true)).join(", ")}]`;
  if (type === "kvlist") {
    return `{${(inner.values ?? []).map((pair) => `${JSON.stringify(pair.key ?? "")}: ${valueText(pair.value, true)}`).join(", ")}}`;
  }
  return nested && (type === "string" || type === "bytes") ? JSON.stringify(inner) : String(inner);
}

/** All that "find" looks through, in lower case. */
export function searchText(span) {
  const pairs = ({ attributes = [] }) =>
    attributes.map(({ key, value }) => `${key}=${valueText(value)}`);
  span.searchText ??= [
    span.name,
    span.service,
    span.id,
    span.raw.status?.message,
    pairs(span.raw),
    (span.raw.events ?? []).map((event) => [event.name, pairs(event)]),
  ]
    .flat(3)
    .join("\n")
    .toLowerCase();
  return span.searchText;
}
