// What a page shows while it waits, when it fails, and when there is nothing.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { changed, pageSignal, reload } from "../core/location.js";
import { between, bounds } from "../core/window.js";
import { button } from "./blocks.js";
import { icon } from "./icons.js";

const TITLES = {
  0: "The server cannot be reached",
  400: "That could not be understood",
  404: "Not found",
  422: "That is more than one query may read",
  429: "The server is busy",
  503: "Storage is not answering",
};

export const message = (title, ...rest) => h("div.state", icon("spans"), h("h2", title), rest);

export const notice = (...words) =>
  h("div.notice", { role: "status" }, icon("alert"), h("span", words));

export function failure(error, ...actions) {
  return h(
    "div.state.failed",
    { role: "alert" },
    icon("alert"),
    h("h2", TITLES[error.status] ?? "Something went wrong"),
    h("p", error.message),
    h(
      "div.actions",
      error.status !== 400 && button("Try again", reload),
      error.message.includes("allow_stale") &&
        h("a.button", { href: changed({ allow_stale: "true" }) }, "Show what is derived so far"),
      actions,
    ),
  );
}

/** A placeholder, replaced by `view` of the answer or by what went wrong. */
export function loaded(answer, view, failed = failure) {
  const signal = pageSignal();
  const holder = h(
    "div.stack",
    { "aria-busy": "true" },
    h("div.skeleton", { role: "status", "aria-label": "Loading" }),
  );
  answer
    .then(async (found) => [thinnedNotice([found].flat()), await view(found)])
    .catch((error) => {
      if (signal.aborted) return null;
      if (error.status === undefined) console.error(error);
      return failed(error);
    })
    .then((content) => fill(holder, content).removeAttribute("aria-busy"));
  return holder;
}

const GAP_CAUSES = {
  thinned: "retention has left only the traces that were kept",
  late_spans: "spans that were sent after retention ran are not counted",
};

/** Says so if any of these answers lacks spans because of retention. */
function thinnedNotice(answers) {
  const sentences = Object.entries(GAP_CAUSES).flatMap(([name, cause]) => {
    const gaps = answers.find((answer) => answer?.[name])?.[name];
    return gaps
      ? `This is partial: from ${format.moment(gaps[0].start)} to ${format.moment(gaps.at(-1).end)}, ${cause}.`
      : [];
  });
  if (!sentences.length) return null;
  const element = notice(sentences.join(" "));
  element.classList.add("thinned");
  return element;
}

export function staleNotice(...answers) {
  const stale = answers.find((answer) => answer?.stale);
  return (
    stale &&
    notice(
      `These figures are complete only up to ${format.moment(stale.complete_until)}, since deriving is behind. `,
      h("a", { href: changed({ allow_stale: null }) }, "Ask for exact figures"),
    )
  );
}

/** Says so if a trace was too large for all its spans to be linked to their parents. */
export function unlinkedNotice(answer) {
  if (!answer?.unlinked_spans) return null;
  const spans = format.plural(answer.unlinked_spans, "span");
  return notice(`These figures are partial: ${spans} of very large traces could not be linked.`);
}

/** Says why a window is empty: no spans at all, spans at other times, or else the advice given. */
export async function nothingFound(title, advice, ...actions) {
  const { first, last } = await get("/v1/extent");
  if (!first) return firstSteps();
  const [from, to] = [Date.parse(first), Date.parse(last) + 1];
  const [start, end] = bounds();
  const missed = to <= start || from >= end;
  const everything = h(
    missed ? "a.button.primary" : "a.button",
    { href: changed(between(from, to, 60_000)) },
    "Show all stored time",
  );
  return message(
    title,
    h(
      "div.advice",
      missed
        ? `The stored spans run from ${format.moment(from)} to ${format.moment(to)}, outside this window.`
        : advice,
    ),
    h("div.actions", (from < start || to > end) && everything, actions),
  );
}

const firstSteps = () =>
  message(
    "No traces yet",
    h("p", "Point an OpenTelemetry SDK or Collector at this server:"),
    h(
      "pre",
      `export OTEL_EXPORTER_OTLP_ENDPOINT=${location.origin}\nexport OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf`,
    ),
    h("p", "Or import OTLP, Jaeger or Zipkin files:"),
    h("pre", "trace-platform ingest traces.json"),
    button("Check again", reload),
  );
