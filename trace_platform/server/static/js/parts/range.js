// The control that chooses the window.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { changed, go, reload } from "../core/location.js";
import { between, bounds, windowQuery } from "../core/window.js";
import { iconButton } from "./blocks.js";
import { icon } from "./icons.js";

const RECENT = [
  ["now-15m", "Last 15 minutes"],
  ["now-1h", "Last hour"],
  ["now-3h", "Last 3 hours"],
  ["now-6h", "Last 6 hours"],
  ["now-24h", "Last 24 hours"],
  ["now-7d", "Last 7 days"],
  ["now-30d", "Last 30 days"],
];

function presets() {
  // By the calendar, since a day on which the clocks change is not 24 hours long.
  const now = new Date();
  const midnight = (days) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + days);
  return [
    ...RECENT.map(([start, label]) => ({ label, start, end: "" })),
    { label: "Today", ...between(midnight(0), midnight(1)), end: "" },
    { label: "Yesterday", ...between(midnight(-1), midnight(0)) },
  ];
}

export function rangePicker() {
  const shown = windowQuery();
  const [from, to] = bounds();
  const isShown = ({ start, end }) => start === shown.start && end === shown.end;
  const preset = ({ label, ...window }) =>
    h("a", { href: changed(window), "aria-current": isShown(window) && "true" }, label);
  const menu = h(
    "details.menu",
    h(
      "summary.button",
      { id: "range" },
      icon("clock"),
      presets().find(isShown)?.label ?? describe(from, to),
      icon("down"),
    ),
    h(
      "div.popup",
      h("nav", { "aria-label": "Recent windows" }, presets().map(preset)),
      customForm(from, to),
    ),
  );
  return [menu, iconButton("refresh", "Refresh", reload, "refresh")];
}

function describe(from, to) {
  if (Number.isNaN(to - from)) return "Choose a window";
  return `${format.moment(from)} – ${format.day(from) === format.day(to) ? format.clock(to) : format.moment(to)}`;
}

function customForm(from, to) {
  const inputs = [from, to].map((time) => {
    const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000).toJSON();
    return h("input", {
      type: "datetime-local",
      step: 1,
      required: true,
      value: local?.slice(0, 19),
    });
  });
  function onsubmit(event) {
    event.preventDefault();
    go(changed(between(...inputs.map((input) => Date.parse(input.value)))));
  }
  return h(
    "form",
    { onsubmit },
    h("label.field", "From", inputs[0]),
    h("label.field", "To", inputs[1]),
    h("span.note", `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`),
    h("button.primary", "Apply"),
  );
}
