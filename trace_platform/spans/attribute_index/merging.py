"""Merging the sorted files of the index, a little of each at a time."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet.sizes import runs
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX

_ORDER = ATTRIBUTE_INDEX.profile.sort_by


def merged_entries(
    scanner: Scanner,
    index: Snapshot,
    files: Sequence[DataFile],
    span_files: Collection[int],
    memory: int,
) -> Iterator[pa.Table]:
    """These index files' entries for these span files, as tables that follow each other in order.

    The rows within a table are not sorted. It holds a share of `memory` for each file, or one row
    group if that is more.
    """
    share = memory // (4 * len(files))
    limit = min(memory // 4, ATTRIBUTE_INDEX.profile.target_file_bytes // 2)
    live = OneOf("span_file", span_files)
    sources = [_pieces(scanner, index, file, live, share) for file in files]
    heads = {source: piece for source in sources if (piece := next(source, None))}
    ready: list[pa.Table] = []
    size = 0
    while heads:
        # No source has anything left to read that sorts before this.
        bound = min(_sort_key(piece, len(piece) - 1) for piece in heads.values())
        for source, piece in list(heads.items()):
            if end := _count_up_to(piece, bound):
                ready.append(piece[:end])
                size += ready[-1].nbytes
            if rest := piece[end:] or next(source, None):
                heads[source] = rest
            else:
                del heads[source]
        if size >= limit or not heads:
            yield pa.concat_tables(ready)
            ready, size = [], 0


def _pieces(
    scanner: Scanner, index: Snapshot, file: DataFile, live: OneOf, most_bytes: int
) -> Iterator[pa.Table]:
    plan = scanner.plan(index, live, among=[file])
    for part in plan.parts:
        for run in runs(part.footer.decoded.of(part.groups), most_bytes):
            some = replace(part, groups=part.groups[run.start : run.stop])
            if len(piece := scanner.read(replace(plan, parts=[some]))):
                yield piece


def _sort_key(entries: pa.Table, row: int) -> tuple[str | int, ...]:
    return tuple(entries[name][row].as_py() for name in _ORDER)


def _count_up_to(entries: pa.Table, bound: tuple[str | int, ...]) -> int:
    return bisect_right(range(len(entries)), bound, key=lambda row: _sort_key(entries, row))
