// The window of time that a page asks about.

import { get } from "./api.js";
import { param, params } from "./location.js";

const MILLISECONDS = { s: 1e3, m: 6e4, h: 36e5, d: 864e5, w: 6048e5 };
const STEPS = [
  "1s",
  "5s",
  "15s",
  "1m",
  "2m",
  "5m",
  "10m",
  "15m",
  "30m",
  "1h",
  "3h",
  "6h",
  "12h",
  "1d",
  "7d",
  "30d",
  "365d",
];
const MOST_BUCKETS = 100;
const DEFAULT_STARTS = ["now-1h", "now-3h", "now-6h", "now-24h"];

let defaultStart = DEFAULT_STARTS.at(-1);

/** The default is the last day, or less where that hides nothing, so a new lake fills its charts. */
export async function chooseDefaultWindow() {
  if (param("start") || param("end")) return;
  const { first } = await get("/v1/extent");
  const age = Date.now() - Date.parse(first);
  defaultStart =
    DEFAULT_STARTS.find((start) => age <= milliseconds(start)) ?? DEFAULT_STARTS.at(-1);
}

export const milliseconds = (text) =>
  [...text.matchAll(/([\d.]+)([smhdw])(?!s)/g)].reduce(
    (sum, [, n, unit]) => sum + n * MILLISECONDS[unit],
    0,
  );

/** What every query over the window sends. */
export function windowQuery() {
  const start = param("start") || (param("end") ? "" : defaultStart);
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

/** The hour around a time, for links that lead on from a trace of any age. */
export const around = (time) =>
  between(time - 30 * MILLISECONDS.m, time + 30 * MILLISECONDS.m, MILLISECONDS.m);
