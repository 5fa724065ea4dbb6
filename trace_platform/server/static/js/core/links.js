// Where each thing is shown. Names go in the query, where no character of theirs is special.

import { address, params } from "./location.js";

/** The window goes along from page to page. */
export const windowed = (path, query) => address(path, { ...params("start", "end"), ...query });

export const toSearch = (query) => windowed("/ui/search", query);
export const toService = (service, window) => windowed("/ui/service", { service, ...window });
export const toTrace = (id, span) => windowed(`/ui/trace/${encodeURIComponent(id)}`, { span });
export const toConversation = (id) => windowed("/ui/conversation", { id });
export const toSql = (query) => address("/ui/sql", { query });
