"""A trace drawn in the terminal."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from trace_platform import times
from trace_platform.cli.output import console, duration, plain
from trace_platform.client.connection import Json
from trace_platform.client.spans import attributes_of
from trace_platform.spans.tree import TreeSpan, arrange
from trace_platform.tables.trace_spans import STATUS_ERROR, UNKNOWN_SERVICE

_COLOURS = ("cyan", "green", "yellow", "blue", "magenta", "bright_cyan", "bright_green")
_DEEPEST_INDENT = 16


class _Span(NamedTuple):
    start: int
    span_id: str
    parent_id: str | None
    kind: int
    service: str
    name: str
    status_code: int
    length: int
    trace_id: str


def print_waterfall(trace: Json) -> None:
    """From the trace as OTLP/JSON."""
    spans, out = sorted(_spans(trace), key=lambda span: (span.start, span.span_id)), console()
    starts, ids, parents, kinds, services, names, codes, lengths, _ = zip(*spans, strict=True)
    first = min(filter(None, starts), default=0)  # A span sent without a time starts at zero.
    total = (
        max(max(start, first) + length for start, length in zip(starts, lengths, strict=True))
        - first
    )
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(dict.fromkeys(services))}

    out.print(f"Trace {plain(spans[0].trace_id)}", style="bold")
    out.print(
        f"Start {times.rfc3339_nanos(first)}  Duration {duration(total)}  Spans {len(ids):,}  "
        f"Services {len(colours)}  Errors {codes.count(STATUS_ERROR):,}\n"
    )
    label_width = min(out.width, 140) * 11 // 20
    bar_width = max(min(out.width, 140) - label_width - 14, 4)
    scale = bar_width / max(total, 1)
    lines = []
    for row in arrange([*map(TreeSpan, ids, parents, kinds, starts, services)]):
        at, failed = row.index, codes[row.index] == STATUS_ERROR
        line = Text("  " * min(row.depth, _DEEPEST_INDENT) + "? " * row.detached)
        line.append("✗ " * failed, "red").append(plain(services[at]), colours[services[at]])
        line.append(f" {plain(names[at])}").truncate(label_width, overflow="ellipsis", pad=True)
        offset = min(int(max(starts[at] - first, 0) * scale), bar_width - 1)
        length = min(max(round(lengths[at] * scale), 1), bar_width - offset)
        line.append(f" {duration(lengths[at]):>11} " + " " * offset)
        lines.append(line.append("█" * length, "red" if failed else colours[services[at]]))
    for line in lines:
        out.print(line, soft_wrap=True)
    if any(parent and parent not in known for known in [set(ids)] for parent in parents):
        out.print("\n? marks a span whose parent is not in the trace.")
    if trace.get("partial"):
        out.print("\nThe trace is larger than the limit; these are only some of its spans.")
    if since := trace.get("searchedFrom"):
        out.print(f"\nSearched from {plain(since)}; --deep searches all.")


def _spans(trace: Json) -> Iterator[_Span]:
    for group in trace["resourceSpans"]:
        name = attributes_of(group.get("resource", {})).get("service.name")
        if not isinstance(name, str):
            name = UNKNOWN_SERVICE if name is None else json.dumps(name)
        for span in (each for scope in group["scopeSpans"] for each in scope["spans"]):
            start, end = (int(span.get(f"{edge}TimeUnixNano", 0)) for edge in ("start", "end"))
            yield _Span(
                start=start,
                span_id=span["spanId"],
                parent_id=span.get("parentSpanId") or None,
                kind=span.get("kind", 0),
                service=name,
                name=span.get("name", ""),
                status_code=span.get("status", {}).get("code", 0),
                length=max(end - start, 0),
                trace_id=span["traceId"],
            )
