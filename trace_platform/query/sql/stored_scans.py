"""The rows that a worker asks for of a table as it is stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from trace_platform.query.sql.messages import Scan
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import OneOf
from trace_platform.storage.scan.plan import Part, ScanPlan, prune_files
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

_FIRST_WAVE_BYTES = 64 * 2**20
_LARGEST_WAVE_BYTES = 1024 * 2**20
_MOST_LOCATED = 1000


def stored_rows(source: SpanSource, snapshot: Snapshot, scan: Scan) -> Iterator[pa.Table]:
    """Read as they are asked for, so that a statement which stops early reads little."""
    # The partition date costs no bytes, and gives rows their number where no column is wanted.
    columns = scan.columns or (snapshot.table.partition_column,)
    for plan in _plans(source, snapshot, scan):
        yield from source.scanner.batches(plan, columns)


def _plans(source: SpanSource, snapshot: Snapshot, scan: Scan) -> Iterator[ScanPlan]:
    with stage("prune"):
        files = prune_files(snapshot, scan.filters, located_files(source, snapshot, scan))
    if scan.limit is not None:
        yield _first_rows(source, snapshot, files, scan.limit)
        return
    for wave in _waves(files):
        yield source.scanner.plan(snapshot, *scan.filters, among=wave)


def located_files(source: SpanSource, snapshot: Snapshot, scan: Scan) -> Iterable[DataFile] | None:
    """The only files that can hold the traces that a scan of spans names, if it names any."""
    for each in scan.filters if snapshot.table is TRACE_SPANS else ():
        match each:
            case OneOf(column="trace_id", values=ids) if len(ids) <= _MOST_LOCATED:
                return source.time_index.locate(snapshot, ids, deep=True).candidates
    return None


def _waves(files: Sequence[DataFile]) -> Iterator[Sequence[DataFile]]:
    start, size, enough = 0, 0, _FIRST_WAVE_BYTES
    for end, file in enumerate(files, 1):
        if (size := size + file.size) >= enough or end == len(files):
            yield files[start:end]
            start, size, enough = end, 0, min(enough * 4, _LARGEST_WAVE_BYTES)


def first_files(files: Sequence[DataFile], rows: int) -> Sequence[DataFile]:
    """As many as it takes to have this many rows."""
    return files[: _until(rows, [file.rows or 0 for file in files])]


def _first_rows(
    source: SpanSource, snapshot: Snapshot, files: Sequence[DataFile], limit: int
) -> ScanPlan:
    plan, parts = source.scanner.plan(snapshot, among=first_files(files, limit)), []
    for part in plan.parts:
        if limit > 0:
            groups = part.groups[: _until(limit, [part.footer.rows[g] for g in part.groups])]
            parts.append(Part(part.file, part.footer, groups))
            limit -= parts[-1].rows
    return replace(plan, parts=parts)


def _until(total: int, counts: Sequence[int]) -> int:
    """How many of the counts it takes to reach the total."""
    for taken, count in enumerate(counts, 1):
        if (total := total - count) <= 0:
            return taken
    return len(counts)
