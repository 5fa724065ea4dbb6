"""The dates on which a new file's traces have spans, and so whose answers it may change."""

from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import Committed

_MOST_ROWS = 500_000
"""With more unknown rows than this, it is cheaper to suppose that they reach everywhere."""

# Once known, a file's reach holds: if one of its traces grows, the newer file reaches all of it.
_known = WeakKeyDictionary[DataFile, tuple[int, frozenset[int]]]()


def reaching(
    source: SpanSource,
    spans: Snapshot,
    files: Sequence[DataFile],
    after: int,
    days: Collection[int],
) -> list[DataFile]:
    """The files whose rows newer than a version may share a trace with spans of these days."""
    if not days:
        return []
    unknown = [file for file in files if file not in _known or _known[file][0] > after]
    if sum(file.rows or 0 for file in unknown) > _MOST_ROWS:
        return list(files)
    if unknown:
        rows = source.scanner.read(
            source.scanner.plan(spans, Committed(after), among=unknown), ["trace_id"]
        )
        location = source.time_index.locate(
            spans, rows["trace_id"].unique().to_pylist(), deep=False
        )
        reach = frozenset(file.day for file in [*location.candidates, *unknown])
        if location.searched_from:  # As far as deriving follows a trace there.
            reach |= {file.day + step for file in unknown for step in (-1, 1)}
        _known.update(dict.fromkeys(unknown, (after, reach)))
    return [file for file in files if not _known[file][1].isdisjoint(days)]
