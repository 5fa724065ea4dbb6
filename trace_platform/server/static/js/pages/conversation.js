import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toTrace } from "../core/links.js";
import { changed, param, params } from "../core/location.js";
import { card, heading, tiles } from "../parts/blocks.js";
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
    loaded(answer, drawConversation),
  );
}

function drawConversation({ spans, next_cursor: cursor }) {
  const calls = spans.filter((span) => !span.wrapper);
  const turns = [...Map.groupBy(calls, (call) => call.trace_id)];
  const total = (name) =>
    spans.some((span) => span[name] != null)
      ? spans.reduce((sum, span) => sum + span[name], 0)
      : null;
  const isWhole = !cursor && !param("cursor");
  return [
    isWhole &&
      tiles(
        ["Traces", format.count(turns.length)],
        ["Calls", format.count(calls.length)],
        ["Input tokens", format.count(total("input_tokens"))],
        ["Output tokens", format.count(total("output_tokens"))],
        ["Cost", format.dollars(total("cost_usd"))],
      ),
    turns.map(([id, ofTrace]) =>
      card(
        format.moment(ofTrace[0].start_time),
        transcript(ofTrace),
        h("a", { href: toTrace(id) }, "Open the trace"),
      ),
    ),
    cursor && h("a.button", { href: changed({ cursor }) }, "Later calls"),
  ];
}
