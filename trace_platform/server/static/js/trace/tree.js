// Places spans by the rules of ingest/formats/tree.py; a test holds the two together.

const [SERVER, CLIENT] = [2, 3];

const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const startOf = (span) => span.start || Infinity;
const compare = (a, b) =>
  order(startOf(a), startOf(b)) ||
  order(a.id, b.id) ||
  a.kind - b.kind ||
  order(a.service ?? "", b.service ?? "") ||
  order(a.parentId ?? "None", b.parentId ?? "None");

/** The spans depth first, each given its `parent`, `children`, `depth` and `detached`. */
export function arrange(spans) {
  const sorted = spans.toSorted(compare);
  findParents(sorted);
  breakCycles(sorted);
  for (const span of sorted) span.children = [];
  for (const span of sorted) span.parent?.children.push(span);
  const roots = sorted
    .filter((span) => !span.parent)
    .sort((a, b) => Boolean(a.parentId) - Boolean(b.parentId));

  const rows = [];
  const pending = roots.reverse();
  while (pending.length) {
    const span = pending.pop();
    span.depth = span.parent ? span.parent.depth + 1 : 0;
    span.detached = !span.parent && Boolean(span.parentId);
    rows.push(span);
    for (const child of span.children.toReversed()) pending.push(child);
  }
  return rows;
}

function findParents(sorted) {
  const key = (id, service, kind) => `${id} ${kind} ${service}`;
  const scopes = (span) => [`=${span.service ?? ""}`, "any"];
  const groups = new Map();
  for (const span of sorted) {
    for (const each of scopes(span).flatMap((service) =>
      [span.kind, "any"].map((kind) => key(span.id, service, kind)),
    )) {
      if (!groups.has(each)) groups.set(each, []);
      groups.get(each).push(span);
    }
  }
  for (const span of sorted) {
    const wanted = span.kind === SERVER ? [key(span.id, "any", CLIENT)] : [];
    if (span.parentId && span.parentId !== span.id) {
      for (const service of scopes(span))
        wanted.push(key(span.parentId, service, SERVER), key(span.parentId, service, "any"));
    }
    const group = groups.get(wanted.find((each) => groups.has(each)));
    span.parent = group ? lastStarted(group, startOf(span)) : null;
  }
}

/** The last to start no later than the time, or else the first. */
function lastStarted(group, time) {
  let [low, high] = [0, group.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (time < startOf(group[middle])) high = middle;
    else low = middle + 1;
  }
  return group[Math.max(low - 1, 0)];
}

function breakCycles(sorted) {
  const rank = new Map(sorted.map((span, index) => [span, index]));
  const reachedFrom = new Map();
  for (const origin of sorted) {
    const path = [];
    let span = origin;
    for (; span && !reachedFrom.has(span); span = span.parent) {
      reachedFrom.set(span, origin);
      path.push(span);
    }
    if (path.length && reachedFrom.get(span) === origin) {
      path.slice(path.indexOf(span)).reduce((a, b) => (rank.get(a) < rank.get(b) ? a : b)).parent =
        null;
    }
  }
}
