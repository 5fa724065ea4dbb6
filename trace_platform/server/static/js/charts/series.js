// Bars and lines over the buckets of a statistics answer.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { milliseconds } from "../core/window.js";
import { card, dot, sum } from "../parts/blocks.js";
import { paint, plot } from "./plot.js";
import { multiples } from "./scales.js";

const WHOLE_STEPS = multiples(1, 0, 18).flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));

/** A series is `{label, color, value(rows)}`, where the rows are those of one bucket. */
export function seriesCard(
  title,
  answer,
  series,
  { lines = false, show = format.compact, whole = !lines } = {},
) {
  const step = milliseconds(answer.step);
  // The server's days start at midnight UTC, so they are named as UTC's days.
  const utcDays = step >= milliseconds("1d");
  const bucketName = (time) => (utcDays ? `${format.day(time, "UTC")} (UTC)` : format.moment(time));
  const rowsAt = Map.groupBy(answer.rows, (row) => Date.parse(row.time));
  // Every bucket that the window touches, so that a line breaks where one is empty.
  const [origin = 0] = rowsAt.keys();
  const [from, to] = [answer.start, answer.end].map((time) => Date.parse(time) - origin);
  const starts = multiples(step, from - step + 1, to - 1).map((offset) => origin + offset);
  const buckets = starts.map(
    (time) => rowsAt.has(time) && series.map((each) => each.value(rowsAt.get(time))),
  );

  const drawn = series.map(({ color }, index) => ({
    heights: buckets.map((values) =>
      values ? (lines ? values[index] : stacked(values, index)) : null,
    ),
    stroke: paint(color),
    ...(lines
      ? { width: 1.75, points: { show: true, size: 3, width: 0, fill: paint(color) } }
      : { fill: paint(color), points: { show: false }, paths: uPlot.paths.bars({ size: [0.76] }) }),
  }));
  // Each bar rises from zero, and the lower ones are painted over it.
  if (!lines) drawn.reverse();

  function probe({ left }, chart) {
    const at = chart.posToIdx(left);
    const entry = ({ label, color }, index) =>
      h("div.entry", dot(color), label, h("b", show(buckets[at][index])));
    return (
      buckets[at] && {
        time: starts[at] + step / 2,
        tip: [h("div.muted", bucketName(starts[at])), series.map(entry)],
      }
    );
  }

  return card(
    [title, h("span.muted", !lines && ` per ${answer.step}`, utcDays && " (UTC days)")],
    [
      plot({
        label: `${title} over time`,
        start: starts[0],
        end: starts.at(-1) + step,
        data: [starts.map((time) => time + step / 2), ...drawn.map(({ heights }) => heights)],
        series: drawn,
        scale: { range: (_chart, _least, most) => uPlot.rangeNum(0, most || 1, 0.1, true) },
        axis: whole ? { incrs: WHOLE_STEPS } : {},
        show,
        probe,
        unit: step,
        utcDays,
      }),
      h(
        "div.legend",
        series.map(({ label, color }) => h("span.named", dot(color), h("span", label))),
      ),
    ],
  );
}

/** The top of a bar that lies on those before it, or null where there is nothing to draw. */
const stacked = (values, index) =>
  values[index] > 0 ? values.slice(0, index + 1).reduce((a, b) => a + b) : null;

export const volumeCard = (title, answer, total = "count") =>
  seriesCard(title, answer, [
    { label: "Failed", color: "var(--bad)", value: (rows) => sum(rows, "errors") },
    {
      label: "Succeeded",
      color: "var(--chart)",
      value: (rows) => sum(rows, total) - sum(rows, "errors"),
    },
  ]);

export function latencyCard(answer) {
  const line = ([label, color]) => ({ label, color, value: ([row]) => Number(row[`${label}_ns`]) });
  const series = Object.entries({ p50: "#14a99a", p95: "var(--chart)", p99: "#e59a23" }).map(line);
  return seriesCard("Latency", answer, series, { lines: true, show: format.duration });
}
