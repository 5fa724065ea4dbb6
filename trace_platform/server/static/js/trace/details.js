// Everything that one span holds.

import { fill, h } from "../core/dom.js";
import { keyText } from "../core/filters.js";
import * as format from "../core/format.js";
import { indented } from "../core/json.js";
import { toConversation, toSearch, toTrace } from "../core/links.js";
import { button, copyButton, iconButton, longText, serviceLink } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { valueText, valueType } from "./otlp.js";
import { toggleWidth } from "./splitter.js";

const KINDS = ["unspecified", "internal", "server", "client", "producer", "consumer"];
const STATUSES = ["unset", "ok", "error"];
const LONGEST_SEARCHED = 300;
const LONGEST_STACK = 100_000;
const MOST_EXCEPTIONS = 5;

export function details(view) {
  const panel = h("aside.details", { "aria-label": "The selected span" });
  function draw() {
    panel.hidden = !view.selected;
    fill(panel, view.selected && describe(view, view.selected)).scrollTop = 0;
  }
  view.on("select", draw);
  draw();
  return panel;
}

function describe(view, span) {
  const { raw, resource, scope } = span;
  const { attributes = [], events = [], links = [], status = {} } = raw;
  const { around } = view.trace;
  const pairs = (owner, where) => attributeList(owner, where, around);
  const conversation = attributes.find(({ key }) => key === "gen_ai.conversation.id");
  // The last exception is likeliest to be the one that ended the span.
  const thrown = [raw, ...events]
    .map(exceptionOf)
    .filter(Boolean)
    .reverse()
    .slice(0, MOST_EXCEPTIONS);
  const since = (nanos) =>
    nanos && span.start ? `at ${format.duration(BigInt(nanos) - span.start)}` : "no time";
  return [
    h(
      "header",
      h(
        "div",
        h("h2", span.name),
        h(
          "div.actions",
          serviceLink(span.service, around),
          h("span.badge", KINDS[span.kind] ?? `kind ${span.kind}`),
        ),
      ),
      h(
        "div.actions",
        iconButton("widen", "Widen or narrow", toggleWidth),
        iconButton("close", "Close", () => view.select(null)),
      ),
    ),
    span.failed &&
      (status.message || !thrown.length) &&
      h(
        "div.error",
        icon("alert"),
        longText(status.message || "This span failed, and gave no message."),
      ),
    thrown.map(exception),
    h(
      "div.actions",
      span.isPlaced && span.duration > 0n && button("Zoom to span", () => view.zoomTo(span)),
      h(
        "a.button",
        {
          href: toSearch({ ...around, service: span.service, operation: raw.name, match: "span" }),
        },
        "Similar traces",
      ),
      conversation &&
        h("a.button", { href: toConversation(valueText(conversation.value)) }, "Conversation"),
    ),
    facts([
      [
        "Duration",
        span.timeFault ?? [
          format.duration(span.duration),
          h("span.muted", ` (${span.duration.toLocaleString("en-US")} ns)`),
        ],
      ],
      ["Start", span.start ? format.exactMoment(span.start) : "not recorded"],
      ["Into the trace", span.isPlaced && format.duration(span.from)],
      ["Clock skew", span.skew && `starts ${format.duration(span.skew)} before its parent`],
      [
        "Status",
        [
          STATUSES[status.code ?? 0] ?? status.code,
          !span.failed && status.message && `: ${status.message}`,
        ],
      ],
      ["Span id", span.id],
      ["Parent id", span.parentId],
      ["Trace state", raw.traceState],
      ["Flags", raw.flags && `0x${raw.flags.toString(16)}`],
    ]),
    section("Attributes", attributes.length, raw.droppedAttributesCount, pairs(raw, "span")),
    section(
      "Events",
      events.length,
      raw.droppedEventsCount,
      events.map((event) =>
        h(
          "div.item",
          h("h3", h("span", event.name || "(no name)"), h("span.muted", since(event.timeUnixNano))),
          pairs(event, "event"),
        ),
      ),
    ),
    section(
      "Links",
      links.length,
      raw.droppedLinksCount,
      links.map((link) =>
        h(
          "div.item",
          link.traceId
            ? h("a.mono", { href: toTrace(link.traceId, link.spanId) }, link.traceId)
            : "(no trace id)",
          facts([
            ["Span id", link.spanId],
            ["Trace state", link.traceState],
          ]),
          pairs(link, "link"),
        ),
      ),
    ),
    section(
      "Resource",
      resource.attributes?.length,
      resource.droppedAttributesCount,
      pairs(resource, "resource"),
    ),
    (scope.name || scope.attributes) &&
      h(
        "details",
        h("summary", "Scope"),
        facts([
          ["Name", scope.name],
          ["Version", scope.version],
        ]),
        pairs(scope, "scope"),
      ),
  ];
}

/** The `exception.*` attributes of a span or an event, if it has any. */
function exceptionOf({ attributes = [] }) {
  const [type, message, stack] = ["type", "message", "stacktrace"].map((name) => {
    const found = attributes.findLast(({ key }) => key === `exception.${name}`);
    return found && valueText(found.value);
  });
  return (type || message || stack) && { type, message, stack };
}

/** A stack trace shows whole, since many languages put the cause at its end. */
const exception = ({ type, message, stack }, index) =>
  h(
    "details.exception",
    { open: index === 0 },
    h("summary", type || "Exception"),
    message && h("p", longText(message)),
    stack &&
      h(
        "div.stack-trace",
        copyButton(stack, "Copy the stack trace"),
        h("pre", longText(stack, LONGEST_STACK)),
      ),
  );

const facts = (entries) =>
  h(
    "dl.pairs",
    entries
      .filter(([, value]) => value)
      .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

const section = (title, count, dropped, body) =>
  Boolean(count || dropped) &&
  h(
    "details",
    { open: true },
    h(
      "summary",
      title,
      h("span.badge", count ?? 0),
      dropped && h("span.muted", `${dropped} dropped by the sender`),
    ),
    body,
  );

function attributeList({ attributes = [] }, scope, around) {
  return h(
    "dl.pairs",
    attributes.map(({ key = "", value }) => {
      const [type, text] = [valueType(value), valueText(value)];
      const isSearchable =
        ["string", "int", "bool"].includes(type) && text.length <= LONGEST_SEARCHED;
      const where = isSearchable && `${scope}:${keyText(key)} = ${valueText(value, true)}`;
      const isBlock = text.length > 90 || text.includes("\n");
      const laidOut = isBlock ? indented(text) : text;
      const shown = h("span", longText(laidOut));
      return h(
        "div",
        { class: isBlock && "block" },
        h("dt", key, laidOut !== text && rawSwitch(shown, text, laidOut)),
        h(
          "dd",
          { class: type, title: type },
          shown,
          h(
            "span.tools",
            where &&
              h(
                "a.button.plain",
                {
                  href: toSearch({ ...around, where }),
                  title: "Find traces with this value",
                  "aria-label": `Find traces with this ${key}`,
                },
                icon("search"),
              ),
            copyButton(text, `Copy ${key}`),
          ),
        ),
      );
    }),
  );
}

function rawSwitch(shown, raw, laidOut) {
  let isRaw = false;
  function toggle() {
    isRaw = !isRaw;
    fill(shown, longText(isRaw ? raw : laidOut));
    fill(control, isRaw ? "Show indented" : "Show raw");
  }
  const control = button("Show raw", toggle, { class: "link" });
  return control;
}
