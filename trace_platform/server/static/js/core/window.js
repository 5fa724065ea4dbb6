// The window of time that a page asks about.

import { param, params } from "./location.js";

const MILLISECONDS = { s: 1e3, m: 6e4, h: 36e5, d: 864e5, w: 6048e5 };
const STEPS = ["1s", "5s", "15s", "1m", "2m", "5m", "10m", "30m", "1h", "3h", "6h", "12h", "1d", "7d", "30d", "365d"];
const MOST_BUCKETS = 100;

export const DEFAULT_START = "now-1h";

export const milliseconds = (text) =>
  [...text.matchAll(/([\d.]+)([smhdw])(?!s)/g)].reduce((sum, [, n, unit]) => sum + n * MILLISECONDS[unit], 0);

/** What every query over the window sends. */
export function windowQuery() {
  const start = param("start") || (param("end") ? "" : DEFAULT_START);
  return { start, end: param("end"), ...params("allow_stale") };
}

/** Roughly what the server will make of the window, in milliseconds since 1970. */
export function bounds() {
  const { start, end } = windowQuery();
  const now = Date.now();
  const at = (text) => (text.startsWith("now") ? now - milliseconds(text) : Date.parse(text));
  const last = at(end || "now");
  return [start ? at(start) : last - MILLISECONDS.d, last];
}

export function step() {
  const [start, end] = bounds();
  // Rollups are by the minute, so a finer step is only worth its scan in a short window.
  const steps = end - start > 10 * MILLISECONDS.m ? STEPS.slice(STEPS.indexOf("1m")) : STEPS;
  return steps.find((each) => (end - start) / milliseconds(each) <= MOST_BUCKETS) ?? STEPS.at(-1);
}

/** The parameters for a window, widened to whole units of milliseconds. */
export function between(start, end, unit = 1000) {
  const text = (time) => new Date(time).toISOString().replace(".000Z", "Z");
  return { start: text(Math.floor(start / unit) * unit), end: text(Math.ceil(end / unit) * unit) };
}
