// What charts over time share: uPlot's canvas and axes, a tooltip, and dragging to narrow the window.

import { fill, h, onWidth } from "../core/dom.js";
import * as format from "../core/format.js";
import { changed, go } from "../core/location.js";
import { between } from "../core/window.js";
import { brush } from "./brush.js";

const HEIGHT = 190;
const DAY = 864e5;
const TIME_AXIS = { values: timeLabels };
const DAY_AXIS = {
  incrs: [1, 2, 3, 5, 7, 15, 30, 60, 90, 180, 365, 730, 1825, 3650, 9125].map((days) => days * DAY),
  values: (_chart, ticks) => ticks.map((time) => format.day(time, "UTC")),
};
const charts = new Set();

// A canvas keeps its pixels when the theme changes.
const repaint = () => charts.forEach((chart) => chart.redraw());
new MutationObserver(repaint).observe(document.documentElement, { attributes: true });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

/** A CSS colour as uPlot takes it. A canvas knows neither `var()` nor `light-dark()`. */
export const paint = (color) => (chart) => {
  chart.root.style.color = color;
  return getComputedStyle(chart.root).color;
};

/**
 * `data`, `series`, and the `scale` and `axis` of the values are uPlot's options. Times are in
 * milliseconds, and with `utcDays` the axis marks UTC's days.
 * `probe({left, top}, chart)` gives what is under the pointer, as `{time, tip, href}`.
 */
export function plot({ label, start, end, data, series, scale, axis, show, probe, unit, utcDays }) {
  const holder = h("div.plot", {
    role: "img",
    "aria-label": label,
    style: { height: `${HEIGHT}px` },
  });
  return onWidth(holder, (width) => {
    const font = `11px ${getComputedStyle(holder).fontFamily}`;
    const text = { font, stroke: paint("var(--muted)"), ticks: { show: false } };
    const grid = { stroke: paint("var(--line)"), width: 1 };
    const options = {
      width,
      height: HEIGHT,
      ms: 1,
      ...(utcDays && { tzDate: (time) => uPlot.tzDate(new Date(time), "Etc/UTC") }),
      padding: [10, 20, 0, 0],
      legend: { show: false },
      // uPlot's own cursor and selection know only the mouse. Ours also follow a finger.
      cursor: { show: false },
      scales: { x: { range: [start, end] }, y: scale },
      axes: [
        {
          ...text,
          size: 28,
          space: 70,
          grid: { show: false },
          ...(utcDays ? DAY_AXIS : TIME_AXIS),
        },
        { ...text, size: 62, grid, values: (_, ticks) => ticks.map(show), ...axis },
      ],
      series: [{}, ...series],
    };
    fill(holder);
    for (const old of charts) {
      if (!old.root.isConnected && charts.delete(old)) old.destroy();
    }
    const chart = new uPlot(options, data, holder);
    charts.add(chart);
    followPointer(chart, probe, (from, to) => go(changed(between(from, to, unit))));
  });
}

function timeLabels(_chart, ticks, _axis, _space, step) {
  return ticks.map((time) =>
    format.clock(time) === "00:00:00" ? format.day(time) : format.clock(time, step < 60_000),
  );
}

function followPointer(chart, probe, narrow) {
  const area = chart.over;
  const [tip, rule] = [h("div.tip", { hidden: true }), h("div.rule", { hidden: true })];
  let found = null;
  let dragged = false;

  function point(event) {
    const box = area.getBoundingClientRect();
    const place = { left: event.clientX - box.left, top: event.clientY - box.top };
    found = event.type === "pointerleave" ? null : probe(place, chart);
    tip.hidden = rule.hidden = !found;
    area.classList.toggle("linked", Boolean(found?.href));
    if (!found) return;
    const left = chart.valToPos(found.time, "x");
    fill(tip, found.tip).classList.toggle("flipped", left > box.width / 2);
    tip.style.left = rule.style.left = `${left}px`;
  }

  area.append(rule, tip);
  area.onpointermove = area.onpointerdown = area.onpointerleave = point;
  area.onclick = () => void (!dragged && found?.href && go(found.href));
  brush(area, (...shares) => {
    dragged = true;
    narrow(...shares.map((share) => chart.posToVal(share * area.clientWidth, "x")));
  });
}
