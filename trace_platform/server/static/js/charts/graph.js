import { Graph, layout } from "../../vendor/dagre/dagre.esm.js";
import { colorOf } from "../core/colors.js";
import { h, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { toService } from "../core/links.js";
import { greatest, serviceName } from "../parts/blocks.js";

const [WIDTH, HEIGHT, ARROW, MARGIN] = [176, 52, 9, 24];
const LAYOUT = { rankdir: "LR", ranksep: 84, nodesep: 24, edgesep: 16, marginx: MARGIN };
const LONGEST_NAME = 20;
export const FAILING_SHARE = 0.02;

/** `services` are rows of `/v1/services`. Pointing at one, or focusing it, dims all but its calls. */
export function serviceGraph(edges, services) {
  const figures = new Map(services.map((row) => [row.service, row]));
  const names = [
    ...new Set([...edges.flatMap((edge) => [edge.source, edge.target]), ...figures.keys()]),
  ];
  // dagre keeps its nodes in plain objects, where a name like "constructor" is taken.
  const id = (name) => String(names.indexOf(name));
  const ends = (edge) => [id(edge.source), id(edge.target)];
  const between = edges.filter((edge) => edge.source !== edge.target);
  const graph = new Graph().setGraph({ ...LAYOUT });
  for (const name of names) graph.setNode(id(name), { width: WIDTH, height: HEIGHT });
  for (const edge of between) graph.setEdge(...ends(edge), {});
  layout(graph);
  const routes = between.map((edge) => stops(graph, ...ends(edge)));
  // dagre's own height leaves out the edges that pass above or below every node.
  const levels = [...names.map((name) => graph.node(id(name))), ...routes.flat()].map(({ y }) => y);
  const top = Math.min(...levels) - HEIGHT / 2 - MARGIN;
  const [width, height] = [graph.graph().width, greatest(levels) + HEIGHT / 2 + MARGIN - top];

  const busiest = greatest(edges.map((edge) => edge.calls));
  const lines = between.map((edge, index) => [edge, drawEdge(edge, routes[index], busiest)]);
  function highlight(name) {
    for (const [{ source, target }, line] of lines) {
      line.classList.toggle("dim", name !== undefined && source !== name && target !== name);
    }
  }
  return h(
    "div.graph",
    svg(
      "svg",
      {
        viewBox: `0 ${top} ${width} ${height}`,
        style: { "max-width": `${width}px`, "min-width": `${0.6 * width}px` },
      },
      lines.map(([, line]) => line),
      names.map((name) => drawNode(name, graph.node(id(name)), figures.get(name), highlight)),
    ),
  );
}

/** Where an edge passes each column. Every other point of dagre's lies between two columns. */
function stops(graph, source, target) {
  const lanes = graph.edge(source, target).points.slice(1, -1);
  return [graph.node(source), ...lanes.filter((_, index) => index % 2), graph.node(target)];
}

function drawEdge(edge, route, busiest) {
  const [first, last] = [route[0], route.at(-1)];
  // An edge that closes a cycle runs leftward, and below the one that it answers.
  const [way, shift] = last.x > first.x ? [1, 0] : [-1, 14];
  const half = (way * WIDTH) / 2;
  const curves = route.slice(1).map((stop, index) => {
    const [from, to, bend] = [
      route[index].y + shift,
      stop.y + shift,
      (route[index].x + stop.x) / 2,
    ];
    const across = stop === last ? "" : `H${stop.x + half}`;
    return `C${bend} ${from} ${bend} ${to} ${stop.x - half - way * (ARROW - 2)} ${to}${across}`;
  });
  const arrow = `M${last.x - half} ${last.y + shift}l${-way * ARROW} -5v10z`;
  const summary = `${format.plural(edge.calls, "call")}, ${format.plural(edge.errors, "error")}, p95 ${format.duration(edge.p95_ns)}`;
  return svg(
    "g.edge",
    { class: edge.errors / edge.calls >= FAILING_SHARE && "failing" },
    svg("title", `${serviceName(edge.source)} → ${serviceName(edge.target)}: ${summary}`),
    svg("path.call", {
      d: `M${first.x + half} ${first.y + shift}${curves.join("")}`,
      "stroke-width": 1 + 3.5 * Math.sqrt(edge.calls / busiest),
    }),
    svg("path.arrow", { d: arrow }),
  );
}

function drawNode(name, { x, y }, row, highlight) {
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
      { transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})` },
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
