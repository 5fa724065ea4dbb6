// Figures and times for people. Times are in the browser's zone.

const NONE = "–";
const short = (number) => String(Number(number.toPrecision(3)));
const two = (number) => String(number).padStart(2, "0");
const orNone = (format) => (value) => (value == null ? NONE : format(Number(value)));

export const count = orNone((number) => number.toLocaleString("en-US"));
export const plural = (number, noun) =>
  `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

function scaled(number, units) {
  const reached = units.findLast(([size]) => Math.abs(Number(short(number / size))) >= 1);
  const [size, unit] = reached ?? units[0];
  return short(number / size) + unit;
}

const COUNTS = [
  [1, ""],
  [1e3, "k"],
  [1e6, "M"],
  [1e9, "B"],
];
const SIZES = [
  [1, " B"],
  [1e3, " kB"],
  [1e6, " MB"],
  [1e9, " GB"],
  [1e12, " TB"],
];
const NANOS = [
  [1, " ns"],
  [1e3, " µs"],
  [1e6, " ms"],
  [1e9, " s"],
  [6e10, " min"],
  [36e11, " h"],
  [864e11, " d"],
];

export const compact = orNone((number) => scaled(number, COUNTS));
export const bytes = orNone((number) => scaled(number, SIZES));
export const duration = orNone((nanos) => (nanos ? scaled(nanos, NANOS) : "0"));
/** Only none reads 0%, and only all reads 100%. */
export const percent = orNone((share) => {
  if (share < 0.1) return `${Number((100 * share).toPrecision(2))}%`;
  const digits = share < 1 ? Math.max(Math.ceil(-Math.log10(100 - 100 * share)), 1) : 1;
  return `${Number((100 * share).toFixed(digits))}%`;
});
export const dollars = orNone((amount) =>
  amount && amount < 0.1
    ? `$${amount.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`
    : amount.toLocaleString("en-US", { style: "currency", currency: "USD" }),
);

/** A time since the start, with the digits that tell it from one `step` later. */
export function offset(nanos, step) {
  if (!nanos) return "0";
  const [size, unit] = NANOS.slice(0, 4).findLast(([each]) => nanos >= each) ?? NANOS[0];
  const digits = Math.min(Math.max(0, Math.ceil(-Math.log10(step / size))), 9);
  return Number((nanos / size).toFixed(digits)) + unit;
}

export function day(time, timeZone) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString("en-US", { timeZone, year, month: "short", day: "numeric" });
}

export function clock(time, seconds = true) {
  const date = new Date(time);
  const parts = [date.getHours(), date.getMinutes(), date.getSeconds()];
  return parts
    .slice(0, seconds ? 3 : 2)
    .map(two)
    .join(":");
}

export const moment = (time) => `${day(time)}, ${clock(time)}`;

/** A BigInt of nanoseconds since 1970, in UTC and with every digit. */
export function exactMoment(nanos) {
  const seconds = new Date(Number(nanos / 1_000_000_000n) * 1000).toISOString().slice(0, 19);
  return `${seconds}.${String(nanos % 1_000_000_000n).padStart(9, "0")}Z`;
}
