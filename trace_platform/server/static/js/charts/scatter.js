import { h, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { toTrace } from "../core/links.js";
import { errorBadge, named } from "../parts/blocks.js";
import { plot } from "./plot.js";
import { logScale } from "./scales.js";

const REACH = 16;

/** Each trace by its start and duration. A dot's size follows its spans. */
export function scatter(traces) {
  const dots = traces
    .map((trace) => ({
      trace,
      time: Date.parse(trace.start_time),
      nanos: Number(trace.duration_ns),
    }))
    .sort((a, b) => a.trace.error_count - b.trace.error_count);
  const times = dots.map(({ time }) => time);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const margin = Math.max((last - first) * 0.02, 1000);

  const marks = (x, y) =>
    dots.map(({ trace, time, nanos }) =>
      svg("circle.trace", {
        class: trace.error_count > 0 && "failed",
        cx: x(time),
        cy: y(nanos),
        r: Math.min(2.5 + Math.log10(trace.span_count) * 1.5, 8),
      }),
    );

  function probe({ left, top }, x, y) {
    const distance = ({ time, nanos }) => Math.hypot(x(time) - left, y(nanos) - top);
    const nearest = dots.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
    const { trace } = nearest;
    return (
      distance(nearest) <= REACH && {
        left: x(nearest.time),
        href: toTrace(trace.trace_id),
        tip: [
          h("b", trace.root_name),
          named(trace.root_service),
          h(
            "div",
            `${format.duration(trace.duration_ns)} · ${format.plural(trace.span_count, "span")} `,
            errorBadge(trace.error_count),
          ),
        ],
      }
    );
  }

  const scale = logScale(dots.map(({ nanos }) => nanos));
  return plot({
    label: "Trace durations over time",
    start: first - margin,
    end: last + margin,
    scale,
    show: format.duration,
    marks,
    probe,
  });
}
