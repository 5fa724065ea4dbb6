import * as format from "../core/format.js";
import { milliseconds } from "../core/window.js";

const TIME_STEPS =
  "1s 5s 15s 30s 1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 2d 7d 14d 30d 90d 365d 1825d"
    .split(" ")
    .map(milliseconds);

/** The least of 1, 2 or 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

export function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from(
    { length: Math.floor(to / step) - first + 1 },
    (_, index) => (first + index) * step,
  );
}

/** A scale has `ticks`, and `share(value)` from 0 at the bottom to 1 at the top. */
export function linearScale(most, { whole = false } = {}) {
  const step = Math.max(roundStep((most || 1) / 4), whole ? 1 : 0);
  const steps = Math.ceil((most || 1) / step);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, index) => index * step),
    share: (value) => value / (steps * step),
  };
}

export function logScale(values) {
  const power = (value) => Math.log10(Math.max(value, 1));
  const low = Math.floor(Math.min(...values.map(power)));
  const high = Math.max(Math.ceil(Math.max(...values.map(power))), low + 1);
  const ticks = multiples(Math.ceil((high - low) / 5), low, high).map((each) => 10 ** each);
  return { ticks, share: (value) => (power(value) - low) / (high - low) };
}

/** `[time, label]` at round local times. */
export function timeTicks(start, end, most) {
  const step = TIME_STEPS.find((each) => (end - start) / each <= most) ?? (end - start) / most;
  const zone = new Date(end).getTimezoneOffset() * 60_000;
  return multiples(step, start - zone, end - zone).map((local) => {
    const time = local + zone;
    const isDay = step >= 864e5 || local % 864e5 === 0;
    return [time, isDay ? format.day(time) : format.clock(time, step < 60_000)];
  });
}
