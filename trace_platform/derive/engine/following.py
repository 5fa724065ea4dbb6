"""Scans that follow many keys at once, such as the ids of all the traces that have new spans."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa

from trace_platform.storage.scan import ranges
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.decoding import FetchedGroups
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import OneOf, columns_of
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.storage.scan.scanner import Scanner, note_scan
from trace_platform.telemetry.profile import stage

_SMALL_CHUNK_ROWS = 256


def follow_keys(scanner: Scanner, plan: ScanPlan, columns: Sequence[str]) -> Iterator[pa.Table]:
    """As `Scanner.batches`, but cheaper where a filter names values of the leading sort column.

    The rows come in no order, and the texts in their maps may be dictionaries.
    """
    table = plan.snapshot.table
    lists = [each for each in plan.filters if isinstance(each, OneOf)]
    if not (keys := [each for each in lists if each.column == table.profile.sort_by[0]]):
        yield from scanner.batches(plan, columns)
        return
    sought = min(keys, key=lambda each: len(each.values))
    others = [each for each in plan.filters if each is not sought]
    needed = [*dict.fromkeys([*columns, sought.column, *columns_of(*others)])]
    with stage("plan"):
        note_scan(plan, needed)
        reads = [read for part in plan.parts for read in ranges.range_reads(part, needed)]
    decoded = (
        piece
        for read, pieces in scanner.fetch(reads)
        for piece in FetchedGroups(table, read, pieces).with_keys(sought, needed)
    )
    while True:
        with stage("decode"):
            if not (tables := _next_tables(decoded)):
                return
            tables = [filtered(rows, others, columns) for rows in tables]
        yield from filter(len, tables)


def _next_tables(decoded: Iterator[tuple[pa.Table, int]]) -> list[pa.Table]:
    """About a piece's bytes. Each table and chunk has a fixed cost later, so they are joined."""
    budget, held, total = current_budget(), [], 0
    for rows, size in decoded:
        if budget:
            budget.check_time()
        held.append(rows)
        if (total := total + size) >= ranges.PIECE_BYTES:
            break
    alike = (pa.concat_tables(some) for _, some in groupby(held, lambda rows: rows.schema))
    return [
        rows.combine_chunks() if len(rows) < _SMALL_CHUNK_ROWS * rows[0].num_chunks else rows
        for rows in alike
    ]
