import { get } from "../core/api.js";
import { h, onKey } from "../core/dom.js";
import * as format from "../core/format.js";
import { address, changed, pageSignal, params } from "../core/location.js";
import { button, copyButton, heading, iconButton, serviceLink } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { keeping } from "../parts/keeping.js";
import { scoresCard } from "../parts/scores.js";
import { failure, loaded, notice } from "../parts/states.js";
import { details } from "../trace/details.js";
import { readTrace } from "../trace/otlp.js";
import { splitter, toggleWidth } from "../trace/splitter.js";
import { minimap } from "../trace/timeline.js";
import { TraceView } from "../trace/view.js";
import { waterfall } from "../trace/waterfall.js";

export function tracePage(id = "") {
  // OTLP/JSON sends 64-bit integers as text, so the plain parser loses nothing and is quicker.
  const answer = get(`/v1/traces/${id || "0"}`, params("deep"), { parse: JSON.parse });
  const hint = h("p", "A trace that has just ended may still be in its sender's queue.");
  return h(
    "div.trace-page",
    loaded(answer, drawTrace, (error) => failure(error, error.status === 404 && hint)),
  );
}

function drawTrace(document) {
  const view = new TraceView(readTrace(document));
  const { spans, start, length, around } = view.trace;
  const id = spans[0].raw.traceId;
  const astray = spans.filter((span) => span.start && !span.isPlaced).length;
  const services = new Set(spans.map((span) => span.service)).size;
  const [keepButton, keepingProblem] = keeping(id);
  return [
    heading(
      spans[0].name,
      h(
        "div.facts",
        serviceLink(spans[0].service, around),
        start > 0n &&
          h(
            "span",
            { title: format.exactMoment(start) },
            format.moment(Number(start / 1_000_000n)),
          ),
        h("b", (!length && spans[0].timeFault) || format.duration(length)),
        h("span", format.plural(spans.length, "span")),
        h("span", format.plural(services, "service")),
      ),
      h("span.mono.muted", id),
      copyButton(id, "Copy the trace id"),
      keepButton,
      h(
        "a.button",
        { href: address(`/v1/traces/${id}`, params("deep")), download: `${id}.json` },
        icon("download"),
        "OTLP JSON",
      ),
    ),
    keepingProblem,
    astray > 0 &&
      notice(
        `A clock is wrong: the timeline leaves out ${format.plural(astray, "span")} that started long before the root.`,
      ),
    document.partial &&
      notice(
        `This trace passes the server's limit, so only ${format.plural(spans.length, "span")} of it are shown.`,
      ),
    document.searchedFrom &&
      notice(
        `Spans before ${format.moment(document.searchedFrom)} were not looked for. `,
        h("a", { href: changed({ deep: "true" }) }, "Search all time"),
      ),
    scoresCard({ trace_id: id }),
    h(
      "div.trace-body",
      h("div.card.spans", toolbar(view), minimap(view), waterfall(view)),
      splitter(),
      details(view),
    ),
  ];
}

function toolbar(view) {
  const nextMatch = (direction) => view.selectNext((span) => view.matches.has(span), direction);
  const nextError = () => view.selectNext((span) => span.failed);
  const zoomOut = () => view.zoom(...view.whole);
  const errors = view.trace.spans.filter((span) => span.failed).length;
  const input = h("input", {
    type: "search",
    placeholder: "Find in this trace",
    "aria-label": "Find in this trace",
    value: view.sought,
    oninput: () => view.find(input.value),
    onkeydown: (event) => event.key === "Enter" && nextMatch(event.shiftKey ? -1 : 1),
  });
  const tally = h("span.muted", { role: "status" });
  const found = h(
    "span.actions",
    tally,
    iconButton("up", "Previous match", () => nextMatch(-1)),
    iconButton("down", "Next match", () => nextMatch(1)),
  );
  const reset = button("Reset zoom", zoomOut, { title: "Key: 0" });

  function update() {
    const position = [...view.matches].indexOf(view.selected) + 1;
    tally.textContent = `${position ? `${format.count(position)} of ` : ""}${format.count(view.matches.size)} found`;
    found.hidden = !view.sought.trim();
    reset.hidden = !view.isZoomed;
  }
  view.on("find select zoom", update);
  update();

  const keys = {
    "/": () => input.focus(),
    n: () => nextMatch(1),
    N: () => nextMatch(-1),
    e: nextError,
    z: () => view.selected && view.zoomTo(view.selected),
    0: zoomOut,
    w: toggleWidth,
    Escape: () => view.select(null),
  };
  for (const [key, action] of Object.entries(keys)) onKey(key, pageSignal(), action);

  return h(
    "div.toolbar",
    h("label.with-icon", icon("search"), input),
    found,
    h(
      "div.actions",
      errors > 0 &&
        button([icon("alert"), format.plural(errors, "error")], nextError, {
          class: "bad",
          title: "Go to the next error. Key: e",
        }),
      reset,
      button("Collapse all", () => view.foldAll(true)),
      button("Expand all", () => view.foldAll(false)),
    ),
  );
}
