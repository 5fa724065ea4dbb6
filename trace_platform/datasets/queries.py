"""What datasets there are, and what is in one."""

from abc import ABC
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.datasets import registry
from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer, Query
from trace_platform.settings import Settings
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.plan import Part, ScanPlan
from trace_platform.storage.scan.scanner import gather
from trace_platform.tables.dataset_columns import type_name
from trace_platform.tables.datasets import BATCH_COLUMN, TIME_COLUMN, DatasetTable
from trace_platform.tables.declaration import describe
from trace_platform.telemetry.profile import Workload, stage

MAX_PREVIEW_ROWS = 1000
_LONGEST_EXTREME = 200
_COLUMN_STATISTICS = pa.schema(
    {
        "name": pa.string(),
        "type": pa.string(),
        "nulls": pa.int64(),
        "min": pa.string(),
        "max": pa.string(),
        "mean": pa.float64(),
    }
)


def list_datasets(catalog: Catalog) -> list[dict[str, Any]]:
    return [_summary(catalog, table) for table in registry.datasets(catalog)]


def describe_dataset(catalog: Catalog, name: str) -> dict[str, Any]:
    table = registry.find(catalog, name)
    columns = [
        {
            "name": field.name,
            "type": type_name(field),
            "nullable": field.nullable,
            "bloom_filter": field.name in table.profile.bloom_filters,
            "description": describe(field),
        }
        for field in table.schema
    ]
    return _summary(catalog, table) | {"columns": columns}


def _summary(catalog: Catalog, table: DatasetTable) -> dict[str, Any]:
    snapshot, dataset = catalog.snapshot(table), table.dataset
    return {
        "name": dataset.name,
        "description": dataset.description,
        "table": table.name,
        "partition_by": list(dataset.partition_by),
        "revision": dataset.revision,
        "version": snapshot.version,
        "rows": snapshot.row_count,
        "files": snapshot.file_count,
        "bytes": snapshot.size,
    }


@dataclass(frozen=True, kw_only=True)
class _DatasetQuery(Query, ABC):
    workload: ClassVar[Workload] = "records"
    name: str

    def data_version(self, view: QueryContext) -> Hashable:
        snapshot = self._snapshot(view)
        return snapshot.version, len(snapshot.table.schema)

    def _snapshot(self, view: QueryContext) -> Snapshot:
        return view[registry.find(view.catalog, self.name)]


@dataclass(frozen=True, kw_only=True)
class DatasetPreview(_DatasetQuery):
    """The rows that were inserted last, newest first."""

    limit: int = 20

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 1 <= self.limit <= MAX_PREVIEW_ROWS:
            raise InvalidInputError(f"limit must be from 1 to {MAX_PREVIEW_ROWS:,}.")
        return self

    def run(self, view: QueryContext) -> Answer:
        snapshot = self._snapshot(view)
        columns = _shown(snapshot)
        plan = self._newest_groups(view, snapshot)
        rows = gather(view.scanner.batches(plan, columns.names), columns)
        with stage("execute"):
            order = pc.sort_indices(rows[TIME_COLUMN]).to_numpy()[::-1]
            return Answer(rows.take(order[: self.limit].copy()))

    def _newest_groups(self, view: QueryContext, snapshot: Snapshot) -> ScanPlan:
        spans = {file: file.time_span(snapshot.table) for file in snapshot.files()}
        cutoff = self._cutoff([(low, file.rows or 0) for file, (low, _) in spans.items()])
        recent = [file for file, (_, high) in spans.items() if high >= cutoff]
        plan = view.scanner.plan(snapshot, among=recent)
        groups = []
        for part in plan.parts:
            limits = part.footer.min_max.get(TIME_COLUMN)
            for group in part.groups:
                span = (limits[0][group], limits[1][group]) if limits else spans[part.file]
                groups.append((int(span[1]), group, int(span[0]), part))
        groups.sort(key=lambda each: each[:2], reverse=True)
        taken: list[tuple[int, int, Part]] = []
        for high, group, low, part in groups:
            # One insert's rows share a time, so a group that only ties with the cutoff can go.
            if high <= self._cutoff([(at, p.footer.rows[g]) for g, at, p in taken]):
                break
            taken.append((group, low, part))
        parts = [Part(part.file, part.footer, [group]) for group, _, part in reversed(taken)]
        return ScanPlan(snapshot, (), len(recent), parts)

    def _cutoff(self, pieces: list[tuple[int, int]]) -> float:
        """A time that `limit` rows reach, given each piece's earliest time and number of rows."""
        rows = 0
        for earliest, count in sorted(pieces, reverse=True):
            if (rows := rows + count) >= self.limit:
                return earliest
        return float("-inf")


@dataclass(frozen=True, kw_only=True)
class DatasetStatistics(_DatasetQuery):
    """A row for each column, from one streaming scan. Least and greatest values are text."""

    def run(self, view: QueryContext) -> Answer:
        snapshot = self._snapshot(view)
        tallies, count = [_Tally(field) for field in _shown(snapshot)], 0
        names = [tally.field.name for tally in tallies]
        for rows in view.scanner.batches(view.scanner.plan(snapshot), names):
            with stage("execute"):
                count += len(rows)
                for tally in tallies:
                    tally.add(rows[tally.field.name])
        partitions = {tuple(sorted(file.partition_values.items())) for file in snapshot.files()}
        metadata = {"rows": count, "files": snapshot.file_count, "bytes": snapshot.size}
        columns = pa.Table.from_pylist([tally.row() for tally in tallies], _COLUMN_STATISTICS)
        return Answer(columns, metadata | {"partitions": len(partitions)})


class _Tally:
    def __init__(self, field: pa.Field) -> None:
        self.field, kind = field, field.type
        self._ordered = not (pa.types.is_nested(kind) or pa.types.is_binary(kind))
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        self._numeric = any(test(kind) for test in tests)
        self._nulls, self._count, self._sum = 0, 0, 0.0
        self._extremes = pa.nulls(2, kind)

    def add(self, values: pa.ChunkedArray) -> None:
        self._nulls += values.null_count
        if self._ordered:
            both = pa.chunked_array([self._extremes, *values.chunks])
            self._extremes = pa.array(pc.min_max(both).values(), values.type)
        if self._numeric:
            self._count += len(values) - values.null_count
            self._sum += pc.sum(values.cast(pa.float64(), safe=False), min_count=0).as_py()

    def row(self) -> dict[str, Any]:
        least, greatest = self._extremes.cast(pa.string()).tolist() if self._ordered else [None] * 2
        return {
            "name": self.field.name,
            "type": type_name(self.field),
            "nulls": self._nulls,
            "min": least and least[:_LONGEST_EXTREME],
            "max": greatest and greatest[:_LONGEST_EXTREME],
            "mean": self._sum / self._count if self._count else None,
        }


def _shown(snapshot: Snapshot) -> pa.Schema:
    table = snapshot.table
    assert isinstance(table, DatasetTable)
    return pa.schema(
        [*table.dataset.columns, *map(table.schema.field, (TIME_COLUMN, BATCH_COLUMN))]
    )
