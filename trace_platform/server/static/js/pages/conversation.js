import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toTrace } from "../core/links.js";
import { changed, param, params } from "../core/location.js";
import { card, heading, tiles } from "../parts/blocks.js";
import { costNotices, costText } from "../parts/cost.js";
import { scoresCard } from "../parts/scores.js";
import { loaded } from "../parts/states.js";
import { transcript } from "../parts/transcript.js";

export function conversationPage() {
  // A window would cut the conversation short, so none is sent.
  const answer = get(
    `/v1/genai/conversations/${encodeURIComponent(param("id"))}`,
    params("cursor", "allow_stale"),
  );
  return h(
    "div.stack.conversation",
    heading("Conversation", h("span.mono", param("id"))),
    scoresCard({ conversation: param("id") }),
    loaded(answer, drawConversation),
  );
}

function drawConversation({ spans, totals, unknown_usage: unknown, next_cursor: cursor }) {
  const turns = [...Map.groupBy(spans, (call) => call.trace_id)];
  const shown = new Map();
  return [
    tiles(
      ["Traces", format.count(totals.traces)],
      ["Calls", format.count(totals.calls)],
      ["Input tokens", format.count(totals.input_tokens)],
      ["Output tokens", format.count(totals.output_tokens)],
      ["Cost", costText(totals.cost_usd, totals.unpriced_calls)],
    ),
    costNotices(totals, unknown),
    turns.map(([id, ofTrace]) =>
      card(
        format.moment(ofTrace[0].start_time),
        transcript(ofTrace, shown),
        h("a", { href: toTrace(id) }, "Open the trace"),
      ),
    ),
    cursor && h("a.button", { href: changed({ cursor }) }, "Later calls"),
  ];
}
