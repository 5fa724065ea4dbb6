// One trace of a conversation: its calls in order, each with what was said.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { asText } from "../core/json.js";
import { toTrace } from "../core/links.js";
import { longText } from "./blocks.js";

const list = (value) => (value == null ? [] : [value].flat());
const code = (value) => h("pre", longText(asText(value ?? null)));
const bubble = (role, ...content) =>
  h("div.message", { class: role === "user" && "user" }, h("span.role", role), content);

export function transcript(calls) {
  const toolsAnswer = calls.some((call) => call.tool && call.output);
  return calls.map((call) => {
    const isRepeated = calls.some(
      (inner) => encloses(call, inner) && list(inner.output_messages).length,
    );
    return h("div.step", header(call), content(call, toolsAnswer, isRepeated && !call.tool));
  });
}

function encloses(outer, inner) {
  const since = Date.parse(inner.start_time) - Date.parse(outer.start_time);
  return inner.depth > outer.depth && since >= 0 && since <= outer.duration_ns / 1e6;
}

function header(call) {
  const tokens =
    call.input_tokens + call.output_tokens > 0 &&
    `${format.count(call.input_tokens)} in, ${format.count(call.output_tokens)} out`;
  const figures = [
    tokens,
    call.cost_usd && format.dollars(call.cost_usd),
    format.duration(call.duration_ns),
  ];
  return h(
    "header.actions",
    h("span.badge", call.operation ?? "call"),
    h(
      "a",
      { href: toTrace(call.trace_id, call.span_id) },
      call.tool ?? (call.operation === "invoke_agent" ? call.agent : call.model) ?? call.span_name,
    ),
    call.error_type && h("span.badge.bad", call.error_type),
    h("span.note", figures.filter(Boolean).join(" · ")),
  );
}

/** Each call is sent the history again, so only what is new is open; the rest is one click away. */
function content(call, toolsAnswer, isRepeated) {
  const input = list(call.input_messages);
  const answered = input.findLastIndex((each) => each?.role === "assistant");
  const isNew = (each, index) =>
    index > answered && each?.role !== "system" && !(toolsAnswer && each?.role === "tool");
  const instructions = list(call.system_instructions);
  const earlier = [
    ...(instructions.length ? [{ role: "system", parts: instructions }] : []),
    ...input.filter((...each) => !isNew(...each)),
  ];
  const said = [
    ...input.filter(isNew).map(message),
    call.input && bubble("input", code(call.input)),
    ...list(call.output_messages).map(message),
    call.output && bubble("output", code(call.output)),
  ].filter(Boolean);
  const folded = (label, body) => body.length > 0 && h("details", h("summary", label), body);
  return isRepeated
    ? folded("Its own input and output", [...earlier.map(message), ...said])
    : [folded(format.plural(earlier.length, "earlier message"), earlier.map(message)), said];
}

/** Senders' messages are passed on as they came, so any shape must show. */
const message = (each) =>
  bubble(asText(each?.role ?? "message"), each?.parts ? list(each.parts).map(part) : code(each));

function part(each) {
  if (each?.type === "text") return longText(asText(each.content ?? ""));
  if (each?.type === "reasoning") return h("span.muted", longText(asText(each.content ?? "")));
  if (each?.type === "tool_call")
    return code(`${asText(each.name)}(${asText(each.arguments ?? "")})`);
  return code(each?.type === "tool_call_response" ? each.response : each);
}
