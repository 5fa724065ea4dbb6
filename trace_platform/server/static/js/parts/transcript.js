// One trace of a conversation: its calls in order, each with what was said.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { asText, indented } from "../core/json.js";
import { toTrace } from "../core/links.js";
import { longText } from "./blocks.js";
import { costOfCall } from "./cost.js";

const list = (value) => (value == null ? [] : [value].flat());
const code = (value) => h("pre", longText(indented(asText(value ?? null))));
const bubble = (role, ...content) =>
  h("div.message", { class: role === "user" && "user" }, h("span.role", role), content);

/** `shown` counts how often each thing has been said on the page so far, and is added to. */
export function transcript(calls, shown = new Map()) {
  const steps = [];
  const open = [];
  let hasAsked = false;

  // What a call gave comes after the calls within it, and is folded only if they gave the same.
  function close({ call, step }) {
    const isOuter = step !== steps.at(-1);
    const given = outputs(call);
    const isNew = (each) => !((isOuter || call.wrapper) && shown.has(each.key));
    const fresh = given.filter(isNew);
    step.append(...folded(given.filter((each) => !isNew(each)), "repeated answer"));
    for (const { key } of fresh) shown.set(key, (shown.get(key) ?? 0) + 1);
    const said = [...fresh.map((each) => each.draw()), ...failure(call)];
    if (isOuter && said.length) steps.push(h("div.step", h("span.note", `${name(call)} ends`), said));
    else step.append(...said);
  }

  for (const call of calls) {
    while (open.length && !encloses(open.at(-1).call, call)) close(open.pop());
    const sent = inputs(call);
    if (call.wrapper && !sent.length && !outputs(call).length && !call.error_type) continue;
    const seen = new Map();
    // A trace's first question is new, though the same words were said before.
    const question = !hasAsked && sent.at(-1);
    const parts = Map.groupBy(sent, (each) => {
      seen.set(each.key, (seen.get(each.key) ?? 0) + 1);
      const isRepeat = seen.get(each.key) <= (shown.get(each.key) ?? 0);
      return isRepeat && each !== question && !call.tool;
    });
    for (const [key, count] of seen) shown.set(key, Math.max(count, shown.get(key) ?? 0));
    hasAsked ||= sent.length > 0;
    const step = h(
      "div.step",
      header(call),
      folded(parts.get(true) ?? [], "earlier message"),
      (parts.get(false) ?? []).map((each) => each.draw()),
    );
    steps.push(step);
    open.push({ call, step });
  }
  open.toReversed().forEach(close);
  return steps;
}

function encloses(outer, inner) {
  const since = Date.parse(inner.start_time) - Date.parse(outer.start_time);
  return inner.depth > outer.depth && since >= 0 && since <= outer.duration_ns / 1e6;
}

const name = (call) =>
  call.tool ?? (call.operation === "invoke_agent" ? call.agent : call.model) ?? call.span_name;

const failure = (call) =>
  call.error_message ? [bubble("error", h("span.bad", longText(call.error_message)))] : [];

const folded = (things, noun) =>
  things.length
    ? [h("details", h("summary", format.plural(things.length, noun)), things.map((each) => each.draw()))]
    : [];

function header(call) {
  const tokens =
    call.input_tokens + call.output_tokens > 0 &&
    `${format.count(call.input_tokens)} in, ${format.count(call.output_tokens)} out`;
  const figures = [
    tokens,
    (call.cost_usd || tokens) && costOfCall(call),
    format.duration(call.duration_ns),
  ];
  return h(
    "header.actions",
    h("span.badge", call.operation ?? "call"),
    h("a", { href: toTrace(call.trace_id, call.span_id) }, name(call)),
    call.error_type && h("span.badge.bad", call.error_type),
    h("span.note", figures.filter(Boolean).join(" · ")),
  );
}

function inputs(call) {
  const instructions = list(call.system_instructions);
  const system = instructions.length ? [{ role: "system", parts: instructions }] : [];
  return [...[...system, ...list(call.input_messages)].map(spoken), ...plain("input", call.input)];
}

const outputs = (call) => [...list(call.output_messages).map(spoken), ...plain("output", call.output)];

// Things that were said have a `key`, which is the same when they are said again.
const plain = (side, text) =>
  text ? [{ key: `${side} ${indented(text)}`, draw: () => bubble(side, code(text)) }] : [];

function spoken(each) {
  const [first, ...others] = list(each?.parts);
  const isResult = first?.type === "tool_call_response" && !others.length;
  const key = isResult
    ? `output ${indented(asText(first.response ?? null))}`
    : asText(each?.parts ? [each.role, each.parts] : each);
  return { key, draw: () => message(each) };
}

/** Senders' messages are passed on as they came, so any shape must show. */
const message = (each) =>
  bubble(asText(each?.role ?? "message"), each?.parts ? list(each.parts).map(part) : code(each));

function part(each) {
  if (each?.type === "text") return longText(asText(each.content ?? ""));
  if (each?.type === "reasoning") return h("span.muted", longText(asText(each.content ?? "")));
  if (each?.type === "tool_call")
    return code(`${asText(each.name)}(${indented(asText(each.arguments ?? ""))})`);
  return code(each?.type === "tool_call_response" ? each.response : each);
}
