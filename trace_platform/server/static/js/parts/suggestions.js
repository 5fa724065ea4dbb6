// What may come next in a `where` condition or in TraceQL.

import { isTraceQl, keyText } from "../core/filters.js";
import * as format from "../core/format.js";
import { attributeKeys, attributeValues, fieldValues, isScalar, literal } from "../core/names.js";

const WORDS = {
  kind: ["server", "client", "producer", "consumer", "internal"],
  status: ["error", "ok", "unset"],
};
const NAMED = ["service", "operation", "environment", "version", "namespace", "instance"];
const FIELDS = [...NAMED, "kind", "status", "duration", "entity", "status_message"];
const INTRINSICS = [
  ...["name", "kind", "status", "statusMessage", "duration"],
  ...["trace:duration", "trace:rootName", "trace:rootService", "event:name"],
];
/** The field whose values each of TraceQL's intrinsics has. */
const FIELD_OF = new Map([
  ["name", "operation"],
  ["kind", "kind"],
  ["status", "status"],
  ["trace:rootName", "operation"],
  ["trace:rootService", "service"],
]);

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
const WORD = String.raw`[^\s(){}=!<>~&|,"]`;
export const SUBJECT = `${WORD}*${QUOTED}|${WORD}+`;
export const VALUE = `${QUOTED}|${WORD}+`;
const AT_VALUE = new RegExp(String.raw`(${SUBJECT})\s*[=!<>~]+\s*("(?:[^"\\]|\\.)*|${WORD}*)$`);
const AT_SUBJECT = new RegExp(String.raw`(?:^|[({,!&|]|\b(?:and|or|not)\s)\s*(${WORD}*)$`, "i");

export const unquoted = (text) => (text.startsWith('"') ? JSON.parse(text) : text);

/** What the left side of a comparison names: `{field}`, or `{key, scope}` and the scope's `prefix`. */
export function readSubject(text, traceQl) {
  const scoped = traceQl
    ? /^(span|resource|event|link|instrumentation|)\./
    : /^(span|resource|event|link|scope):/;
  const [prefix = "", scope] = scoped.exec(text) ?? [];
  if (traceQl && !prefix) return { field: FIELD_OF.get(text.replace(/^span:/, "")) };
  if (text.startsWith("@")) return { field: text.slice(1) };
  try {
    const key = unquoted(text.slice(prefix.length));
    return { prefix, key, scope: scope === "instrumentation" ? "scope" : scope };
  } catch {
    return {};
  }
}

export const scopePrefix = (scope, traceQl) =>
  traceQl ? `${scope === "scope" ? "instrumentation" : scope}.` : `${scope}:`;

/** An `offer` for `completing`. */
export async function suggest(before, service) {
  const traceQl = isTraceQl(before);
  const [, subject, value] = AT_VALUE.exec(before) ?? [];
  if (subject)
    return { typed: value, choices: await values(readSubject(subject, traceQl), service) };
  const [, typed] = AT_SUBJECT.exec(before) ?? [];
  if (typed === undefined) return { typed: "", choices: [] };
  const isScoped = traceQl || typed.includes(":");
  const keys = ((await attributeKeys(service))?.keys ?? []).map(({ key, scope }) => ({
    text: (isScoped ? scopePrefix(scope, traceQl) : "") + keyText(key),
    note: scope,
  }));
  const fields = traceQl ? INTRINSICS : FIELDS.map((name) => `@${name}`);
  return { typed, choices: [...keys, ...fields.map((text) => ({ text }))] };
}

async function values({ field, key, scope }, service) {
  if (Object.hasOwn(WORDS, field)) return WORDS[field].map((text) => ({ text }));
  if (NAMED.includes(field)) {
    const names = await fieldValues(field, field === "service" ? null : service);
    return (names ?? []).map((name) => ({ text: JSON.stringify(name) }));
  }
  const found = key ? await attributeValues(key, scope, service) : null;
  return (found ?? [])
    .filter(isScalar)
    .map((each) => ({ text: literal(each), note: format.compact(each.count) }));
}
