import { Graph, layout } from "../../vendor/dagre/dagre.esm.js";
import { colorOf } from "../core/colors.js";
import { h, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { toService } from "../core/links.js";
import { greatest, serviceName } from "../parts/blocks.js";
import { kindOf, toTracesOfCalls } from "../parts/calls.js";

const [WIDTH, HEIGHT, ARROW, MARGIN] = [176, 52, 9, 24];
const LAYOUT = { rankdir: "LR", ranksep: 84, nodesep: 12, edgesep: 8, marginx: MARGIN };
const NAME_LEFT = 28;
/** A graph shrinks to fit the screen, but no further than its text can be read. */
const LEAST_SCALE = 0.8;
export const FAILING_SHARE = 0.02;

/** The outlines that mark what is not a service, drawn in a box of 16 by 16. */
const SYMBOLS = {
  database: "M3 4c0-2.5 10-2.5 10 0s-10 2.5-10 0v8c0 2.5 10 2.5 10 0V4M3 8c0 2.5 10 2.5 10 0",
  queue: "M1.5 4.5h13v7h-13ZM6 4.5v7M10 4.5v7",
  external: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12ZM2 8h12M8 2c-3 3-3 9 0 12 3-3 3-9 0-12",
};

/** `services` are figures by service. Pointing at a node, or focusing it, dims all but its calls. */
export function serviceGraph(edges, services) {
  const nodes = new Map();
  // A database may have a service's name, and in dagre a name like "constructor" is taken.
  function nodeId(kind, name) {
    const id = `${kind}:${name}`;
    if (!nodes.has(id)) nodes.set(id, { id, kind, name, count: 0, errors: 0 });
    return id;
  }
  const ends = (edge) => ["source", "target"].map((end) => nodeId(kindOf(edge, end), edge[end]));
  const between = edges.filter((edge) => new Set(ends(edge)).size > 1);
  for (const { service, count, errors } of services)
    Object.assign(nodes.get(nodeId("service", service)), { count, errors });
  // What sends no spans of its own is known only by the calls to it.
  for (const edge of edges.filter((each) => kindOf(each, "target") !== "service")) {
    const node = nodes.get(ends(edge)[1]);
    node.count += edge.calls;
    node.errors += edge.errors;
  }
  const graph = new Graph().setGraph({ ...LAYOUT });
  for (const id of nodes.keys()) graph.setNode(id, { width: WIDTH, height: HEIGHT });
  for (const edge of between) graph.setEdge(...ends(edge), {});
  layout(graph);
  const routes = between.map((edge) => stops(graph, ...ends(edge)));
  // dagre's own height leaves out the edges that pass above or below every node.
  const levels = [...graph.nodes().map((id) => graph.node(id)), ...routes.flat()].map(({ y }) => y);
  const top = Math.min(...levels) - HEIGHT / 2 - MARGIN;
  const [width, height] = [graph.graph().width, greatest(levels) + HEIGHT / 2 + MARGIN - top];

  const busiest = greatest(edges.map((edge) => edge.calls));
  const lines = between.map((edge, index) => [edge, drawEdge(edge, routes[index], busiest)]);
  function highlight(id) {
    for (const [edge, line] of lines)
      line.classList.toggle("dim", id !== undefined && !ends(edge).includes(id));
  }
  return h(
    "div.graph",
    svg(
      "svg",
      {
        viewBox: `0 ${top} ${width} ${height}`,
        style: {
          "max-width": `${width}px`,
          "min-width": `${LEAST_SCALE * width}px`,
          "min-height": `${LEAST_SCALE * height}px`,
        },
      },
      lines.map(([, line]) => line),
      [...nodes.values()].map((node) => drawNode(node, graph.node(node.id), highlight)),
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
  const line = `M${first.x + half} ${first.y + shift}${curves.join("")}`;
  const arrow = `M${last.x - half} ${last.y + shift}l${-way * ARROW} -5v10z`;
  const summary = `${format.plural(edge.calls, "call")}, ${format.plural(edge.errors, "error")}, p95 ${format.duration(edge.p95_ns)}`;
  return svg(
    "a.edge",
    {
      href: toTracesOfCalls(edge),
      // The table below has the same links, in an order that suits a keyboard.
      tabindex: -1,
      class: edge.errors / edge.calls >= FAILING_SHARE && "failing",
    },
    svg("title", `${serviceName(edge.source)} → ${serviceName(edge.target)}: ${summary}`),
    svg("path.reach", { d: line }),
    svg("path.call", { d: line, "stroke-width": 1 + 3.5 * Math.sqrt(edge.calls / busiest) }),
    svg("path.arrow", { d: arrow }),
  );
}

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

/** SVG text neither wraps nor clips, so a name is cut to the room that it has. */
function fitted(name, room) {
  ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
  if (ruler.measureText(name).width <= room) return name;
  const letters = [...name].slice(0, room);
  while (ruler.measureText(`${letters.join("")}…`).width > room) letters.pop();
  return `${letters.join("")}…`;
}

function drawNode({ id, kind, name, count, errors }, { x, y }, highlight) {
  const [on, off] = [() => highlight(id), () => highlight()];
  const isService = kind === "service";
  const share = errors / (count || 1);
  return svg(
    isService ? "a.node" : "g.node.peer",
    {
      href: isService && name && toService(name),
      onpointerenter: on,
      onfocus: on,
      onpointerleave: off,
      onblur: off,
    },
    svg("title", isService ? serviceName(name) : `${name} (${kind})`),
    svg(
      "g",
      { transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      isService
        ? svg("circle", { cx: 16, cy: 18, r: 4.5, fill: colorOf(name) })
        : svg("path.symbol", {
            d: SYMBOLS[kind] ?? SYMBOLS.external,
            transform: "translate(8 10)",
          }),
      svg("text.name", { x: NAME_LEFT, y: 22 }, fitted(serviceName(name), WIDTH - NAME_LEFT - 10)),
      count > 0 &&
        svg(
          "text",
          { x: 12, y: 40 },
          `${format.compact(count)} ${isService ? "span" : "call"}${count === 1 ? "" : "s"}`,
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
