"""A trace drawn in the terminal."""

import pyarrow as pa
from rich.text import Text

from trace_platform import times
from trace_platform.cli.output import console, duration, plain
from trace_platform.query.traces.lookup import Trace
from trace_platform.spans.tree import TreeSpan, arrange
from trace_platform.tables.trace_spans import STATUS_ERROR

_COLOURS = ("cyan", "green", "yellow", "blue", "magenta", "bright_cyan", "bright_green")
_DEEPEST_INDENT = 16


def print_waterfall(trace: Trace) -> None:
    spans, out = trace.spans, console()
    ids, parents, kinds, services, names, codes = (
        spans[name].to_pylist()
        for name in (
            "span_id",
            "parent_span_id",
            "span_kind",
            "service_name",
            "span_name",
            "status_code",
        )
    )
    starts = [micros * 1000 for micros in spans["start_time"].cast(pa.int64()).to_pylist()]
    lengths = [max(length or 0, 0) for length in spans["duration_ns"].to_pylist()]
    first = min(filter(None, starts), default=0)  # A span sent without a time starts at zero.
    total = (
        max(max(start, first) + length for start, length in zip(starts, lengths, strict=True))
        - first
    )
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(dict.fromkeys(services))}

    out.print(f"Trace {trace.trace_id}", style="bold")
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
    if trace.partial:
        out.print("\nThe trace is larger than the limit; these are only some of its spans.")
    if trace.searched_from:
        out.print(f"\nSearched from {times.rfc3339(trace.searched_from)}; --deep searches all.")
