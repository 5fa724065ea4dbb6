// The filters that an address may hold. They have the API's names.

import { params } from "./location.js";

/** These say what part of the system is being looked at, so they go along from page to page. */
export const SHARED_FILTERS = [
  "environment",
  "namespace",
  "version",
  "instance",
  "entity",
  "where",
];
/** What dashboards take. */
export const SPAN_FILTERS = [
  ...SHARED_FILTERS,
  "service",
  "operation",
  "kind",
  "status",
  "errors",
  "min_duration",
  "max_duration",
];
export const SEARCH_FILTERS = [...SPAN_FILTERS, "q", "match", "by", "trace_id", "score"];

/** A service's page starts with one kind of span, so its address needs a word for every kind. */
export const ALL_KINDS = "all";

export function spanFilters() {
  const filters = params(...SPAN_FILTERS);
  if (filters.kind?.includes(ALL_KINDS)) delete filters.kind;
  return filters;
}

/** An attribute's key as `where` and TraceQL take it. */
export const keyText = (key) =>
  /^[\w.-]+$/.test(key) && !/^(and|or|not)$/i.test(key) ? key : JSON.stringify(key);

/** A condition for an attribute that statistics give as text, whatever its type is. */
export function hasText(subject, text) {
  if (text === null) return `NOT ${subject}`;
  const quoted = JSON.stringify(text);
  if (/^[[{]/.test(text)) return `${subject} ~ ${quoted}`;
  const isAlsoBare = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(text);
  return `${isAlsoBare ? `${subject} = ${text} OR ` : ""}${subject} = ${quoted}`;
}

/** The filters so far, and one more condition. */
export const withCondition = (filters, condition) => ({
  ...filters,
  where: [...(filters.where ?? []), condition],
});

/** Whether the text of the search box is TraceQL. A `where` condition never starts with a brace. */
export const isTraceQl = (text) => /^[\s(]*\{/.test(text);
