// Costs, which always say so if they leave something out.

import * as format from "../core/format.js";
import { notice } from "./states.js";

export const costText = (cost, unpriced) =>
  [(cost != null || !unpriced) && format.dollars(cost), unpriced > 0 && `${format.count(unpriced)} unpriced`]
    .filter(Boolean)
    .join(" + ");

export function costOfCall(call) {
  const used = !call.wrapper && (call.input_tokens + call.output_tokens > 0 || call.unknown_usage);
  return call.cost_usd == null && used ? "no price" : format.dollars(call.cost_usd);
}

/** `unknown` has the names of the counts that were not understood. */
export const costNotices = (totals, unknown = {}) => [
  totals.unpriced_calls > 0 &&
    notice(
      `The cost leaves out ${format.plural(totals.unpriced_calls, "call")} with no known price. TRACE_PLATFORM_MODEL_PRICES adds prices.`,
    ),
  totals.unknown_usage_calls > 0 &&
    notice(
      `The cost leaves out usage that was not understood, in ${format.plural(totals.unknown_usage_calls, "call")}: ${Object.keys(unknown).join(", ")}.`,
    ),
];
