"""One trace's spans in the order, and at the depths, of a waterfall.

Zipkin lets the client and server halves of a call share one span id. So:

1. A SERVER span whose id a CLIENT span also has goes under that span, whatever its parent id.
2. Any other span goes under a span that has its parent id: one of its own service if there is one,
   and then a SERVER span if there is one.
3. Where several remain, it is the last to start no later than the span, or else the first.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

# OTLP's numbers for the two kinds.
_SERVER = 2
_CLIENT = 3
_ANY = object()


@dataclass(frozen=True, slots=True)
class TreeSpan:
    """What is needed of a span to place it in its trace's tree.

    Ids may be of any one type. A start of zero means that the time is unknown.
    """

    span_id: Hashable
    parent_id: Hashable | None
    kind: int
    start: int
    service: str | None


@dataclass(frozen=True, slots=True)
class TreeRow:
    """A span's place in the waterfall. `index` and `parent` are positions in the input.

    A detached span names a parent but is shown at the top: the parent is missing, or is the span's
    own descendant.
    """

    index: int
    depth: int
    parent: int | None
    detached: bool


def arrange(spans: Sequence[TreeSpan]) -> list[TreeRow]:
    """Every span once, depth first. Siblings go by start, and true roots before detached spans."""
    order = sorted(range(len(spans)), key=lambda index: _sort_key(spans[index]))
    parents = _parents(spans, order)
    _break_cycles(parents, order)
    children: dict[int | None, list[int]] = defaultdict(list)
    for index in order:
        children[parents[index]].append(index)
    roots = sorted(children[None], key=lambda index: bool(spans[index].parent_id))

    rows = []
    pending = [(index, 0) for index in reversed(roots)]
    while pending:
        index, depth = pending.pop()
        detached = depth == 0 and bool(spans[index].parent_id)
        rows.append(TreeRow(index, depth, parents[index], detached))
        pending.extend((child, depth + 1) for child in reversed(children.get(index, ())))
    return rows


def _start(span: TreeSpan) -> float:
    return span.start or float("inf")


def _sort_key(span: TreeSpan) -> tuple[float, str, int, str, str]:
    """Total, so that the tree does not depend on the order in which spans were read."""
    return _start(span), str(span.span_id), span.kind, span.service or "", str(span.parent_id)


def _parents(spans: Sequence[TreeSpan], order: list[int]) -> list[int | None]:
    groups: dict[tuple[Hashable, object, object], list[int]] = defaultdict(list)
    for index in order:
        span = spans[index]
        for service in (span.service, _ANY):
            for kind in (span.kind, _ANY):
                groups[span.span_id, service, kind].append(index)

    def parent_of(span: TreeSpan) -> int | None:
        wanted: list[tuple[Hashable, object, object]] = []
        if span.kind == _SERVER:
            wanted.append((span.span_id, _ANY, _CLIENT))
        if span.parent_id and span.parent_id != span.span_id:
            wanted += [
                (span.parent_id, service, kind)
                for service in (span.service, _ANY)
                for kind in (_SERVER, _ANY)
            ]
        for key in wanted:
            if group := groups.get(key):
                started = bisect_right(group, _start(span), key=lambda index: _start(spans[index]))
                return group[max(started - 1, 0)]
        return None

    return [parent_of(span) for span in spans]


def _break_cycles(parents: list[int | None], order: list[int]) -> None:
    """Makes a root of the earliest span of each cycle."""
    rank = {index: position for position, index in enumerate(order)}
    reached_from: dict[int, int] = {}
    for origin in order:
        path = []
        index: int | None = origin
        while index is not None and index not in reached_from:
            reached_from[index] = origin
            path.append(index)
            index = parents[index]
        if path and index is not None and reached_from[index] == origin:
            parents[min(path[path.index(index) :], key=rank.__getitem__)] = None
