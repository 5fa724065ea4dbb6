// Lays a directed graph out in columns, with callers to the left of what they call.

const SWEEPS = 6;

/**
 * Gives `columns` of slots, and for each edge the `route` of slots that it passes from left to
 * right. A slot with no `name` keeps a lane free for an edge. An edge that closes a cycle is `reversed`.
 */
export function layers(names, edges) {
  const outgoing = Map.groupBy(edges, (edge) => edge.source);
  const called = new Set(edges.map((edge) => edge.target));
  const finished = new Map();
  const seen = new Set();
  function visit(name) {
    if (seen.has(name)) return;
    seen.add(name);
    for (const edge of outgoing.get(name) ?? []) visit(edge.target);
    finished.set(name, finished.size);
  }
  [...names.filter((name) => !called.has(name)), ...names].forEach(visit);

  const routes = edges
    .filter((edge) => edge.source !== edge.target)
    .map((edge) => {
      const reversed = finished.get(edge.source) < finished.get(edge.target);
      return {
        edge,
        reversed,
        ends: reversed ? [edge.target, edge.source] : [edge.source, edge.target],
      };
    })
    .sort((a, b) => finished.get(b.ends[0]) - finished.get(a.ends[0]));
  const depths = new Map(names.map((name) => [name, 0]));
  for (const {
    ends: [from, to],
  } of routes)
    depths.set(to, Math.max(depths.get(to), depths.get(from) + 1));

  const columns = [];
  function newSlot(depth, name) {
    const slot = { name, depth, before: [], after: [] };
    (columns[depth] ??= []).push(slot);
    return slot;
  }
  const slots = new Map(names.map((name) => [name, newSlot(depths.get(name), name)]));
  for (const each of routes) {
    const [from, to] = each.ends.map((name) => slots.get(name));
    const lanes = Array.from({ length: to.depth - from.depth - 1 }, (_, index) =>
      newSlot(from.depth + 1 + index),
    );
    each.route = [from, ...lanes, to];
    each.route.slice(1).forEach((slot, index) => {
      slot.before.push(each.route[index]);
      each.route[index].after.push(slot);
    });
  }
  untangle(columns);
  return { columns, routes };
}

/** Moves each slot toward the mean place of its neighbours, which removes most crossings. */
function untangle(columns) {
  const number = (column) =>
    column.forEach((slot, index) => (slot.place = (index + 0.5) / column.length));
  columns.forEach(number);
  for (let sweep = SWEEPS; sweep >= 0; sweep--) {
    const [side, order] = sweep % 2 ? ["after", columns.toReversed()] : ["before", columns];
    const pull = (slot) =>
      slot[side].reduce((total, other) => total + other.place, 0) / slot[side].length || slot.place;
    for (const column of order) number(column.sort((a, b) => pull(a) - pull(b)));
  }
}
