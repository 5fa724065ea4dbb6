// The services, operations, keys and values that the window holds. They only add to a page, so a
// request that fails gives null.

import { get } from "./api.js";
import { windowQuery } from "./window.js";

const MOST_VALUES = 1000;

const ask = (path, query) => get(path, { ...windowQuery(), ...query }).catch(() => null);
const listed = (rows, field) => rows && [...new Set(rows.map((row) => row[field]))].filter(Boolean);

/** The values of a field that dashboards group by, such as `service` or `version`. */
export const fieldValues = async (field, service) =>
  listed((await ask("/v1/stats/spans", { group_by: field, service }))?.rows, field) ?? null;

/** `{keys: [{key, scope}], sampled}`. */
export const attributeKeys = (service) => ask("/v1/attribute-keys", { service, allow_stale: null });

/** The commonest values of a key, as `{value, type, count}`. */
export const attributeValues = async (key, scope, service) =>
  (
    await ask("/v1/attribute-values", {
      key,
      scope,
      service,
      limit: MOST_VALUES,
      allow_stale: null,
    })
  )?.values ?? null;

/** A value as `where` and TraceQL take it. */
export const literal = ({ value, type }) =>
  type === "string" ? JSON.stringify(value) : String(value);

export const isScalar = ({ type }) => ["string", "int", "double", "bool"].includes(type);
