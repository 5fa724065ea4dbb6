import { svg } from "../core/dom.js";

const PATHS = {
  search: "M7 12.5a5.5 5.5 0 1 0 0-11 5.5 5.5 0 0 0 0 11ZM11 11l3.5 3.5",
  down: "m4 6 4 4 4-4",
  up: "m4 10 4-4 4 4",
  close: "m4 4 8 8M12 4l-8 8",
  clock: "M8 14a6 6 0 1 0 0-12 6 6 0 0 0 0 12ZM8 5v3l2 1.5",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.9-4.15M12.5 1.5v3h-3",
  theme: "M8 14a6 6 0 1 0 0-12 6 6 0 0 0 0 12ZM8 2v12M8 5l3.5-1.5M8 8.5 13.5 6M8 12l5.5-2.5",
  copy: "M6 6h7.5v7.5H6ZM10 6V2.5H2.5V10H6",
  check: "m3 8.5 3.5 3.5L13 4.5",
  alert: "M8 14a6 6 0 1 0 0-12 6 6 0 0 0 0 12ZM8 5v3.5M8 11v.1",
  outside: "M6 3.5H3.5v9h9V10M9 2.5h4.5V7M13.5 2.5 8 8",
  download: "M8 2.5v8M4.5 7.5 8 11l3.5-3.5M3 13.5h10",
  widen: "M2 8h12M5 5 2 8l3 3M11 5l3 3-3 3",
  spans: "M2.5 4h11M5 8h5.5M8.5 12h5",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
