// Where each thing is shown. Names go in the query, where no character of theirs is special.

import { SHARED_FILTERS, spanFilters } from "./filters.js";
import { address, params } from "./location.js";

const LONGEST_QUERY = 2000;

/** The window and the environment go along everywhere. */
export const windowed = (path, query) =>
  address(path, { ...params("start", "end", "environment"), ...query });

/** Another view of the same spans. */
export const toSection = (name, query) =>
  windowed(`/ui/${name}`, { ...params(...SHARED_FILTERS), ...query });

export const toSearch = (query) => windowed("/ui/search", query);
export const toService = (service, query) => toSection("service", { service, ...query });
export const toTrace = (id, span) => windowed(`/ui/trace/${encodeURIComponent(id)}`, { span });
export const toConversation = (id) => windowed("/ui/conversation", { id });

/** The traces of the spans that a dashboard's figure counts. */
export const toTracesBehind = (query) =>
  toSearch({ ...spanFilters(), match: "span", by: "span_time", ...query });

/** Servers and proxies refuse a long address, so a long statement goes in the part never sent. */
export function toSql(query) {
  const text = String(new URLSearchParams({ query }));
  if (text.length > LONGEST_QUERY) return `${windowed("/ui/sql")}#${text}`;
  return windowed("/ui/sql", { query });
}
