"""The tables that a statement sees: by their own names as the API does, or as they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

import numpy as np
import pyarrow as pa

from trace_platform import times
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.query.context import QueryContext
from trace_platform.query.sql.computed import COMPUTED_COLUMNS
from trace_platform.query.sql.derived_scans import current_rows, estimated_rows, window_of
from trace_platform.query.sql.messages import ATTRIBUTE_MAPS, Scan
from trace_platform.query.sql.stored_scans import first_files, located_files, stored_rows
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import AttributeColumn, all_of
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.datasets import DatasetTable, sql_name
from trace_platform.tables.trace_spans import ATTRIBUTES, TRACE_SPANS

STORED_SCHEMA = "stored"
_FEW_ROWS = 20_000


class SqlTable(ABC):
    """Gives a statement the rows that it finds under one name."""

    def __init__(self, view: QueryContext, snapshot: Snapshot) -> None:
        self._view, self.snapshot = view, snapshot

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(column.remove_metadata() for column in self.snapshot.table.schema)

    def data_version(self) -> Hashable:
        """It changes whenever the rows may have."""
        return self.snapshot.table_id, self.snapshot.version, len(self.snapshot.table.schema)

    def estimated_rows(self) -> int | None:
        counted = all(file.rows is not None for file in self.snapshot.files())
        return self.snapshot.row_count if counted else None

    @abstractmethod
    def rows(self, scan: Scan) -> Iterator[pa.Table]:
        """With at least the scan's columns, and read as they are asked for."""

    def _note_need_of_spans(self, scan: Scan) -> None:
        window = window_of(TRACE_SPANS, scan.filters)
        self._view.thinned.asked_about(*window)
        self._view.thinned.needed_spans(*window)


class StoredTable(SqlTable):
    """Shows a table's files as any Delta reader would."""

    def rows(self, scan: Scan) -> Iterator[pa.Table]:
        if self.snapshot.table is TRACE_SPANS:
            self._note_need_of_spans(scan)
        return stored_rows(self._view.source, self.snapshot, scan)


class DistinctSpans(SqlTable):
    """Shows each span once, and takes attributes from the index if only their keys are used."""

    def rows(self, scan: Scan) -> Iterator[pa.Table]:
        self._note_need_of_spans(scan)
        if scan.limit is not None and scan.limit <= _FEW_ROWS:
            # The newest files have enough, unless many of their rows are repeats.
            held, count = [], 0
            for spans in self._among(first_files(prune_files(self.snapshot, ()), scan.limit), scan):
                held.append(spans)
                if (count := count + len(spans)) >= scan.limit:
                    return iter(held)
        return self._among(located_files(self._view.source, self.snapshot, scan), scan)

    def _among(self, files: Iterable[DataFile] | None, scan: Scan) -> Iterator[pa.Table]:
        by_key = {
            name: [AttributeColumn(key, (ATTRIBUTE_MAPS[name],)) for key in sorted(keys)]
            for name, keys in scan.map_keys.items()
        }
        for spans in self._view.spans.matching(
            all_of(scan.filters),
            [name for name in scan.columns if name not in by_key],
            [attribute for some in by_key.values() for attribute in some],
            canaries=True,
            among=files,
        ):
            for name, attributes in by_key.items():
                maps = _as_maps(spans, attributes)
                spans = spans.drop_columns([each.name for each in attributes])
                spans = spans.append_column(name, maps)
            yield spans


class CurrentDerivedTable(SqlTable):
    """Shows a derived table as it will be once it is up to date, with its computed columns."""

    def __init__(self, view: QueryContext, snapshot: Snapshot) -> None:
        super().__init__(view, snapshot)
        self._derivation = DERIVATIONS[snapshot.table.name]
        self._computed = COMPUTED_COLUMNS.get(snapshot.table.name, ())

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*super().schema, *(column.field for column in self._computed)])

    def data_version(self) -> Hashable:
        spans = self._view[TRACE_SPANS]
        return super().data_version(), spans.table_id, spans.version

    def estimated_rows(self) -> int | None:
        return estimated_rows(self._view, self._derivation)

    def rows(self, scan: Scan) -> Iterator[pa.Table]:
        table = self.snapshot.table
        wanted = [column for column in self._computed if column.field.name in scan.columns]
        needed = {*scan.columns, *(name for column in wanted for name in column.needs)}
        names = [n for n in table.file_schema.names if n in needed or n == table.time_column]
        for rows in current_rows(self._view, self._derivation, scan.filters, names):
            days = rows[table.time_column].cast(pa.int64()).to_numpy() // times.DAY
            dates = pa.array(days.astype(np.int32), pa.date32())
            rows = rows.append_column(table.partition_column, dates)
            for column in wanted:
                rows = rows.append_column(column.field, column.compute(rows, self._view.settings))
            yield rows.select(scan.columns)


def named_tables(view: QueryContext, words: Set[str]) -> dict[str, SqlTable]:
    """The tables that a statement with these words may mean. It can reach no others."""
    kinds: dict[str, tuple[type[SqlTable], str]] = {}
    for name, handle in view.catalog.handles.items():
        current = CurrentDerivedTable if name in DERIVATIONS else StoredTable
        kinds[sql_name(handle.table)] = DistinctSpans if name == TRACE_SPANS.name else current, name
        if not isinstance(handle.table, DatasetTable):
            kinds[f"{STORED_SCHEMA}.{name}"] = StoredTable, name
    every = bool(words & {"information_schema", "show"})
    return {
        spelled: kind(view, view[name])
        for spelled, (kind, name) in kinds.items()
        if every or words >= set(spelled.split("."))
    }


def _as_maps(spans: pa.Table, attributes: Sequence[AttributeColumn]) -> pa.Array:
    """For each span, a map of just these keys. One that the span lacks has a null value."""
    count, width = len(spans), len(attributes)
    texts = pa.concat_arrays(
        [
            chunk.field("text").cast(pa.string())
            for attribute in attributes
            for chunk in spans[attribute.name].chunks
        ]
    )
    by_span = np.arange(count * width).reshape(width, count).T.ravel()
    keys = pa.array([attribute.key for attribute in attributes]).take(by_span // count)
    offsets = np.arange(count + 1, dtype=np.int32) * width
    return pa.MapArray.from_arrays(offsets, keys, texts.take(by_span), ATTRIBUTES)
