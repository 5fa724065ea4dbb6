"""The rows that a worker asks for of a derived table, corrected for spans not yet derived."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from trace_platform.derive import rollups
from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import newer_files
from trace_platform.query.context import QueryContext
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Compare, Expression, columns_of
from trace_platform.tables.declaration import Table
from trace_platform.time_ranges import Range, without
from trace_platform.times import DAY, END_OF_TIME


def estimated_rows(view: QueryContext, derivation: Derivation) -> int:
    """The stored rows, and one for each span that may have to be derived now."""
    reader = DerivedTableReader(view, derivation)
    erased = reader.erased(0, END_OF_TIME)
    files = reader.spans.files() if erased else newer_files(reader.spans, reader.covered)
    return reader.derived.row_count + sum(file.rows or file.size for file in files)


def current_rows(
    view: QueryContext,
    derivation: Derivation,
    filters: Sequence[Expression],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    """At least the rows that pass the filters."""
    start, end = window_of(derivation.table, filters)
    if start >= end:
        return
    content = derivation.content.columns if derivation.content else ()
    testable = {*derivation.table.file_schema.names} - {*content}
    filters = [each for each in filters if testable.issuperset(columns_of(each))]
    reader = DerivedTableReader(view, derivation)
    view.thinned.asked_about(start, end)
    if not {*content}.isdisjoint(columns):
        view.thinned.needed_spans(start, end)  # Messages do not outlive their spans.
    if derivation.additive:
        # A row stands for the spans that follow its time, though never for another date's.
        whole_days = start // DAY * DAY, min(-(-end // DAY) * DAY, END_OF_TIME)
        yield from _rollup_rows(reader, *whole_days, filters, columns)
    else:
        yield from reader.batches(start, end, *filters, columns=columns)


def window_of(table: Table, filters: Sequence[Expression]) -> Range:
    """The times outside which no row passes."""
    start, end = 0, END_OF_TIME
    units = {table.time_column: 1, table.partition_column: DAY}
    for each in filters:
        match each:
            case Compare(column, operator, int(value)) if column in units:
                low, high = value * units[column], (value + 1) * units[column]
                start = max(start, {">=": low, ">": high}.get(operator, start))
                end = min(end, {"<": low, "<=": high}.get(operator, end))
    return start, end


def _rollup_rows(
    reader: DerivedTableReader,
    start: int,
    end: int,
    filters: Sequence[Expression],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    """The stored rows, and those that the next derive run will append to correct them."""
    table = reader.derivation.table
    deriver, erased = reader.deriver(table.file_schema.names), reader.erased(start, end)
    reader.relies_on_stored([(start, end)])
    for low, high in erased:
        for rows in deriver.rows(reader.everything(low, high, "erased")):
            yield filtered(rows, filters, columns)
    for low, high in (sealed := reader.sealed(start, end)):
        yield from reader.stored(Between(table.time_column, low, high), *filters, columns=columns)
    for low, high in without([(start, end)], [*erased, *sealed]):
        within = [Between(table.time_column, low, high), *filters]
        yield from reader.stored(*within, columns=columns)
        if not (pending := reader.pending(low, high)):
            continue
        reader.fall_back("not_derived")
        if reader.derivation.by_span:
            yield from (filtered(rows, within, columns) for rows in deriver.rows(pending))
            continue
        for revision in deriver.revisions(pending):
            both = pa.concat_tables([*revision.rows, rollups.negated(revision.outdated())])
            yield filtered(rollups.add_by(both, table.maintenance.key), within, columns)
