// Bars and lines over the buckets of a statistics answer.

import { h, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { milliseconds } from "../core/window.js";
import { card, dot, greatest, sum } from "../parts/blocks.js";
import { plot } from "./plot.js";
import { linearScale } from "./scales.js";

/** A series is `{label, color, value(rows)}`, where the rows are those of one bucket. */
export function seriesCard(
  title,
  answer,
  series,
  { lines = false, show = format.compact, whole = !lines } = {},
) {
  const [start, end, step] = [
    Date.parse(answer.start),
    Date.parse(answer.end),
    milliseconds(answer.step),
  ];
  const buckets = [...Map.groupBy(answer.rows, (row) => Date.parse(row.time))]
    .map(([time, rows]) => ({ time, values: series.map((each) => each.value(rows)) }))
    .sort((a, b) => a.time - b.time);
  const height = ({ values }) => (lines ? greatest(values) : values.reduce((a, b) => a + b, 0));
  const edges = (time, x) => [x(Math.max(time, start)), x(Math.min(time + step, end))];
  const middle = (time, x) => edges(time, x).reduce((a, b) => a + b) / 2;

  const bars = (x, y) =>
    buckets.map(({ time, values }) => {
      const [left, right] = edges(time, x);
      let top = 0;
      return values.map((value, index) => {
        top += value;
        const size = {
          width: Math.max(0.76 * (right - left), 1),
          height: Math.max(y(0) - y(value), 1),
        };
        return (
          value > 0 &&
          svg("rect", {
            x: left + 0.12 * (right - left),
            y: y(top),
            ...size,
            rx: 1,
            style: { fill: series[index].color },
          })
        );
      });
    });

  // A line breaks where a bucket is empty. "h0" leaves a dot where a point stands alone.
  const paths = (x, y) =>
    series.map(({ color }, index) => {
      const moves = buckets.map(
        ({ time, values }, at) =>
          `${buckets[at - 1]?.time === time - step ? "L" : "M"}${middle(time, x)} ${y(values[index])}h0`,
      );
      return svg("path.line", { d: moves.join(""), style: { stroke: color } });
    });

  function probe({ time }, x) {
    const bucket = buckets.find((each) => each.time <= time && time < each.time + step);
    const entry = ({ label, color }, index) =>
      h("div.entry", dot(color), label, h("b", show(bucket.values[index])));
    return (
      bucket && {
        left: middle(bucket.time, x),
        tip: [h("div.muted", format.moment(bucket.time)), series.map(entry)],
      }
    );
  }

  const scale = linearScale(greatest(buckets.map(height)), { whole });
  return card(lines ? title : [title, h("span.muted", ` per ${answer.step}`)], [
    plot({
      label: `${title} over time`,
      start,
      end,
      scale,
      show,
      probe,
      unit: step,
      marks: lines ? paths : bars,
    }),
    h(
      "div.legend",
      series.map(({ label, color }) => h("span.named", dot(color), h("span", label))),
    ),
  ]);
}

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
