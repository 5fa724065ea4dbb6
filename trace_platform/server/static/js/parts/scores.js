// The scores of one trace or conversation.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toTrace, windowed } from "../core/links.js";
import { pageSignal } from "../core/location.js";
import { card, longText } from "./blocks.js";
import { notice } from "./states.js";
import { table } from "./table.js";

const LONGEST_COMMENT = 200;

export const toScores = (name) => windowed("/ui/scores", { name });

/** Takes no room unless there are scores. `query` names a `trace_id` or a `conversation`. */
export function scoresCard(query) {
  const holder = h("div.scores", { hidden: true });
  const signal = pageSignal();
  get("/v1/scores", query, { parse: JSON.parse })
    .then(drawScores, (error) => notice(`The scores could not be loaded. ${error.message}`))
    .then((content) => {
      if (content && !signal.aborted) fill(holder, content).hidden = false;
    });
  return holder;
}

function drawScores({ scores, next_cursor: hasMore }) {
  if (!scores.length) return null;
  const subject = ({ trace_id: trace, span_id: span }) =>
    trace
      ? h("a", { href: toTrace(trace, span) }, span ? `Span ${span}` : `Trace ${trace.slice(0, 8)}`)
      : "Conversation";
  const columns = [
    {
      label: "Name",
      value: ({ name }) => name,
      cell: ({ name }) => h("a.title", { href: toScores(name) }, name),
    },
    { label: "Value", cell: ({ value }) => h("b", String(value)) },
    { label: "On", cell: subject },
    { label: "Comment", wide: true, cell: (s) => longText(s.comment ?? "", LONGEST_COMMENT) },
    { label: "Scored", numeric: true, cell: (s) => h("span.muted", format.moment(s.scored_at)) },
  ];
  return card(
    `${hasMore ? "The latest " : ""}${format.plural(scores.length, "score")}`,
    table(columns, scores, { name: "score_sort", order: "Name" }),
  );
}
