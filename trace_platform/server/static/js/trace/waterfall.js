// The tree of spans. Only the rows in sight exist as elements, so its cost follows the screen.

import { colorOf } from "../core/colors.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { pageSignal } from "../core/location.js";
import { greatest, serviceName } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { durationText } from "./otlp.js";
import { ruler } from "./timeline.js";

const ROW = 28;
const SPARE_ROWS = 10;
const MOST_EVENTS = 50;
const INDENT = 14;
/** So many levels get a whole indent. All deeper ones share `DEEP_ROOM` pixels, and show their depth. */
const [WHOLE_LEVELS, DEEP_ROOM] = [10, 56];

export function waterfall(view) {
  const deepLevels = greatest(view.trace.spans.map((span) => span.depth - WHOLE_LEVELS));
  const deepIndent = Math.min(INDENT, DEEP_ROOM / deepLevels);
  const rows = h("div.rows");
  const scroller = h(
    "div.scroller",
    {
      role: "tree",
      tabindex: 0,
      "aria-label": "Spans",
      onscroll: () => draw(),
    },
    rows,
  );
  let drawn = new Map();

  function mark() {
    for (const [span, row] of drawn) {
      row.setAttribute("aria-selected", span === view.selected);
      row.classList.toggle("match", view.matches.has(span));
    }
    if (drawn.has(view.selected))
      scroller.setAttribute("aria-activedescendant", drawn.get(view.selected).id);
    else scroller.removeAttribute("aria-activedescendant");
  }

  function draw() {
    rows.style.height = `${view.rows.length * ROW}px`;
    const first = Math.max(Math.floor(scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    const shown = view.rows.slice(
      first,
      first + Math.ceil(scroller.clientHeight / ROW) + 2 * SPARE_ROWS,
    );
    drawn = new Map(
      shown.map((span, at) => [
        span,
        drawn.get(span) ?? drawRow(view, span, first + at, deepIndent),
      ]),
    );
    fill(rows, [...drawn.values()]);
    mark();
  }

  function reveal() {
    const top = view.rows.indexOf(view.selected) * ROW;
    const [above, below] = [
      scroller.scrollTop - top,
      top + ROW - scroller.scrollTop - scroller.clientHeight,
    ];
    if (top < 0 || (above <= 0 && below <= 0)) return;
    if (Math.max(above, below) > 2 * ROW) scroller.scrollTop = top - scroller.clientHeight / 3;
    else scroller.scrollTop += above > 0 ? -above : below;
    draw();
  }

  // These keys work wherever the focus is, but for fields and the details, which have their own use.
  function onkeydown(event) {
    if (event.defaultPrevented || event.target.closest("input, select, .details")) return;
    if (press(view, event, Math.floor(scroller.clientHeight / ROW))) scroller.focus();
  }
  document.addEventListener("keydown", onkeydown, { signal: pageSignal() });
  view.on("rows zoom", () => {
    drawn.clear();
    draw();
  });
  view.on("select find", mark);
  view.on("select", reveal);
  new ResizeObserver(() => {
    const isFirst = !drawn.size;
    draw();
    if (!isFirst) return;
    reveal();
    if (document.activeElement?.matches("main, body")) scroller.focus();
  }).observe(scroller);
  return h(
    "div.waterfall",
    h("div.head", h("div.label", "Service and operation"), ruler(view)),
    scroller,
  );
}

function drawRow(view, span, position, deepIndent) {
  const deep = Math.max(span.depth - WHOLE_LEVELS, 0);
  const isFolded = view.folded.has(span);
  const hasChildren = span.children.length > 0;
  function toggle(event) {
    event.stopPropagation();
    if (hasChildren) view.toggle(span);
  }
  return h(
    "div.row",
    {
      id: `span-${span.index}`,
      role: "treeitem",
      "aria-level": span.depth + 1,
      "aria-expanded": hasChildren && String(!isFolded),
      class: span.failed && "failed",
      style: { top: `${position * ROW}px`, "--color": colorOf(span.service) },
      onclick: () => view.select(span),
      ondblclick: () => view.zoomTo(span),
    },
    h(
      "div.label",
      { title: `${serviceName(span.service)}: ${span.name}` },
      h("span.guides", {
        style: {
          width: `${(span.depth - deep) * INDENT + deep * deepIndent}px`,
          "--indent": `${INDENT}px`,
        },
      }),
      deep > 0 && deepIndent < INDENT && h("span.note", { title: "Depth" }, span.depth),
      h("span.fold", { onclick: toggle }, hasChildren && icon("down")),
      (!span.parent || span.parent.service !== span.service) &&
        h("span.service", serviceName(span.service)),
      h("span.name", span.name),
      span.failed && h("span.bad", { role: "img", "aria-label": "failed" }, icon("alert")),
      isFolded &&
        h("span.badge", { class: span.hidesError && "bad" }, `+${format.count(span.size - 1)}`),
      span.skew > 0n &&
        h(
          "span.badge.warning",
          { title: `It starts ${format.duration(span.skew)} before its parent.` },
          "clock skew",
        ),
      span.detached &&
        h(
          "span.badge",
          { title: `Its parent ${span.parentId} is missing, or is its own descendant.` },
          "no parent",
        ),
    ),
    h("div.lane", span.isPlaced ? drawBar(view, span) : h("span.time", withoutBar(span))),
  );
}

const withoutBar = (span) =>
  span.start
    ? `${durationText(span)}, starting ${format.duration(span.rootStart - span.start)} before the root`
    : span.timeFault;

function drawBar(view, span) {
  const [from, to] = [view.place(span.from), view.place(span.to)];
  if (to < 0 || from > 100) return null;
  const [left, right] = [Math.max(from, 0), Math.min(to, 100)];
  const [side, style] =
    right < (span.timeFault ? 60 : 86)
      ? ["after", { left: `${right}%` }]
      : left > 14
        ? ["before", { right: `${100 - left}%` }]
        : ["within", { right: `${100 - right}%` }];
  const events = (span.raw.events ?? [])
    .map((event) => [event, view.place(Number(BigInt(event.timeUnixNano ?? 0) - view.trace.start))])
    .filter(([, at]) => at >= 0 && at <= 100);
  return [
    h("span.bar", { style: { left: `${left}%`, width: `${right - left}%` } }),
    events
      .slice(0, MOST_EVENTS)
      .map(([event, at]) => h("span.event", { title: event.name, style: { left: `${at}%` } })),
    h("span.time", { class: side, style }, durationText(span)),
  ];
}

function press(view, event, pageRows) {
  const { rows, selected } = view;
  const at = rows.indexOf(selected);
  const moveTo = (index) => view.select(rows[Math.min(Math.max(index, 0), rows.length - 1)]);
  const isOpen = selected?.children.length && !view.folded.has(selected);
  const action = {
    ArrowDown: () => moveTo(at + 1),
    ArrowUp: () => moveTo(at - 1),
    PageDown: () => moveTo(at + pageRows),
    PageUp: () => moveTo(at - pageRows),
    Home: () => moveTo(0),
    End: () => moveTo(Infinity),
    ArrowLeft: () => (isOpen ? view.toggle(selected) : view.select(selected?.parent ?? selected)),
    ArrowRight: () =>
      view.folded.has(selected) ? view.toggle(selected) : isOpen && moveTo(at + 1),
  }[event.key];
  if (!action || event.altKey || event.metaKey) return false;
  event.preventDefault();
  action();
  return true;
}
