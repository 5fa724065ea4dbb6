import { colorOf } from "../core/colors.js";
import { h, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { toService } from "../core/links.js";
import { greatest, serviceName } from "../parts/blocks.js";
import { layers } from "./layers.js";

const [WIDTH, HEIGHT, GAP, ROW, LANE, MARGIN] = [176, 52, 84, 76, 22, 24];
const LONGEST_NAME = 20;
export const FAILING_SHARE = 0.02;

/** `services` are rows of `/v1/services`. Pointing at one, or focusing it, dims all but its calls. */
export function serviceGraph(edges, services) {
  const figures = new Map(services.map((row) => [row.service, row]));
  const names = [
    ...new Set([...edges.flatMap((edge) => [edge.source, edge.target]), ...figures.keys()]),
  ];
  const { columns, routes } = layers(names, edges);
  const room = (slot) => (slot.name === undefined ? LANE : ROW);
  const needed = (column) => column.reduce((total, slot) => total + room(slot), 0);
  const height = greatest(columns.map(needed)) + 2 * MARGIN;
  const width = columns.length * (WIDTH + GAP) - GAP + 2 * MARGIN;
  for (const column of columns) {
    const spare = (height - 2 * MARGIN - needed(column)) / (column.length + 1);
    let top = MARGIN + spare;
    for (const slot of column) {
      Object.assign(slot, { x: MARGIN + slot.depth * (WIDTH + GAP), y: top + room(slot) / 2 });
      top += room(slot) + spare;
    }
  }

  const busiest = greatest(edges.map((edge) => edge.calls));
  const lines = routes.map((route) => [route.edge, drawEdge(route, busiest)]);
  function highlight(name) {
    for (const [{ source, target }, line] of lines) {
      line.classList.toggle("dim", name !== undefined && source !== name && target !== name);
    }
  }
  const nodes = columns.flat().filter((slot) => slot.name !== undefined);
  return h(
    "div.graph",
    svg(
      "svg",
      {
        viewBox: `0 0 ${width} ${height}`,
        style: { "max-width": `${width}px`, "min-width": `${0.6 * width}px` },
      },
      lines.map(([, line]) => line),
      nodes.map((slot) => drawNode(slot, figures.get(slot.name), highlight)),
    ),
  );
}

function drawEdge({ edge, route, reversed }, busiest) {
  const [first, last] = [route[0], route.at(-1)];
  const shift = reversed ? 14 : 0;
  const curves = route.slice(1).map((slot, index) => {
    const [from, to, bend] = [route[index].y + shift, slot.y + shift, slot.x - GAP / 2];
    return `C${bend} ${from} ${bend} ${to} ${slot.x - 7} ${to}${slot === last ? "" : `H${slot.x + WIDTH}`}`;
  });
  const arrow = reversed
    ? `M${first.x + WIDTH} ${first.y + shift}l9 -5v10z`
    : `M${last.x} ${last.y}l-9 -5v10z`;
  const summary = `${format.plural(edge.calls, "call")}, ${format.plural(edge.errors, "error")}, p95 ${format.duration(edge.p95_ns)}`;
  return svg(
    "g.edge",
    { class: edge.errors / edge.calls >= FAILING_SHARE && "failing" },
    svg("title", `${serviceName(edge.source)} → ${serviceName(edge.target)}: ${summary}`),
    svg("path.call", {
      d: `M${first.x + WIDTH} ${first.y + shift}${curves.join("")}`,
      "stroke-width": 1 + 3.5 * Math.sqrt(edge.calls / busiest),
    }),
    svg("path.arrow", { d: arrow }),
  );
}

function drawNode({ name, x, y }, row, highlight) {
  const [on, off] = [() => highlight(name), () => highlight()];
  const letters = [...serviceName(name)];
  const share = row ? row.errors / row.count : 0;
  return svg(
    "a.node",
    {
      href: name && toService(name),
      onpointerenter: on,
      onfocus: on,
      onpointerleave: off,
      onblur: off,
    },
    svg("title", serviceName(name)),
    svg(
      "g",
      { transform: `translate(${x} ${y - HEIGHT / 2})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      svg("circle", { cx: 16, cy: 18, r: 4.5, fill: colorOf(name) }),
      svg(
        "text.name",
        { x: 27, y: 22 },
        letters.slice(0, LONGEST_NAME),
        letters.length > LONGEST_NAME && "…",
      ),
      row &&
        svg(
          "text",
          { x: 12, y: 40 },
          `${format.compact(row.count)} ${row.count === 1 ? "span" : "spans"}`,
          share > 0 && [
            " · ",
            svg(
              "tspan",
              { class: share >= FAILING_SHARE && "failing" },
              `${format.percent(share)} errors`,
            ),
          ],
        ),
    ),
  );
}
