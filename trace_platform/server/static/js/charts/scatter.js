import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toTrace } from "../core/links.js";
import { errorBadge, named } from "../parts/blocks.js";
import { paint, plot } from "./plot.js";
import { multiples } from "./scales.js";

const REACH = 16;

/** Each trace by its start and duration. A dot's size follows its spans. */
export function scatter(traces) {
  const dots = traces
    .map((trace) => ({
      trace,
      time: Date.parse(trace.start_time),
      // A logarithmic axis has no zero.
      nanos: Math.max(Number(trace.duration_ns), 1),
    }))
    .sort((a, b) => a.time - b.time);
  const times = dots.map(({ time }) => time);
  const margin = Math.max((times.at(-1) - times[0]) * 0.02, 1000);

  const groups = [
    [dots.filter(({ trace }) => !trace.error_count), "var(--chart)", 50],
    [dots.filter(({ trace }) => trace.error_count), "var(--bad)", 75],
  ];
  const series = groups.map(([some, color, opacity]) => ({
    stroke: paint(color),
    fill: paint(`color-mix(in srgb, ${color} ${opacity}%, transparent)`),
    points: { show: false },
    paths: (chart) => circles(chart, some),
  }));

  function probe({ left, top }, chart) {
    const distance = ({ time, nanos }) =>
      Math.hypot(chart.valToPos(time, "x") - left, chart.valToPos(nanos, "y") - top);
    const nearest = dots.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
    const { trace } = nearest;
    return (
      distance(nearest) <= REACH && {
        time: nearest.time,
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

  return plot({
    label: "Trace durations over time",
    start: times[0] - margin,
    end: times.at(-1) + margin,
    data: [times, ...series.map(() => dots.map(({ nanos }) => nanos))],
    series,
    scale: { distr: 3, range: (_chart, least, most) => uPlot.rangeLog(least, most, 10, true) },
    axis: { splits: powersOfTen, filter: (_chart, ticks) => ticks },
    show: format.duration,
    probe,
  });
}

function circles(chart, dots) {
  const path = new Path2D();
  for (const { trace, time, nanos } of dots) {
    const [x, y] = [chart.valToPos(time, "x", true), chart.valToPos(nanos, "y", true)];
    const radius = Math.min(2.5 + Math.log10(trace.span_count) * 1.5, 8) * uPlot.pxRatio;
    path.moveTo(x + radius, y);
    path.arc(x, y, radius, 0, 2 * Math.PI);
  }
  return { fill: path, stroke: path };
}

function powersOfTen(_chart, _axis, least, most) {
  const [low, high] = [least, most].map(Math.log10);
  return multiples(Math.ceil((high - low) / 5), low, high).map((power) => 10 ** power);
}
