"""Whether rows lie in the partition of their date. Queries skip every other partition."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.checks.model import Verdict, Violation
from trace_platform.lake import Lake
from trace_platform.runtime import Platform
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.metadata import stored_schema
from trace_platform.storage.delta.snapshot import Snapshot


def check_partitioning(platform: Platform, name: str) -> Verdict:
    """Judges a file by its statistics in the log, and reads it only if those do not clear it."""
    snapshot = platform.lake.catalog.snapshot(name)
    table = snapshot.table
    if fault := _declaration_fault(snapshot):
        advice = "Move its folder away, let trace-platform create it, and load its rows again."
        return Verdict(passed=False, detail=f"{name} {fault}. {advice}")

    violations = [
        Violation(file.path, fault)
        for file in sorted(snapshot.files(), key=lambda file: file.path)
        if (fault := _file_fault(platform.lake, snapshot, file))
    ]
    figures = {
        "sample_size": snapshot.file_count,
        "files": snapshot.file_count,
        "offending_files": len(violations),
    }
    if not violations:
        detail = f"{table.partition_column} agrees with {table.time_column} in every file."
        return Verdict(passed=True, detail=detail, figures=figures)
    detail = (
        f"{table.partition_column} disagrees with {table.time_column} in {len(violations):,} of "
        f"{snapshot.file_count:,} files, so queries miss rows: {violations[0].subject} "
        f"{violations[0].fault}. Stop the writer that made them, and move the rows with "
        f"`trace-platform maintain all --table {name}`."
    )
    return Verdict(passed=False, detail=detail, figures=figures, violations=violations)


def _declaration_fault(snapshot: Snapshot) -> str | None:
    table, schema = snapshot.table, stored_schema(snapshot)
    stored = list(snapshot.metadata.get("partitionColumns") or ())
    if stored != list(table.partition_columns):
        return (
            f"is partitioned by {', '.join(stored) or 'nothing'}, "
            f"not by {', '.join(table.partition_columns)}"
        )
    for column in (table.partition_column, table.time_column):
        if column not in schema.names:
            return f"has no column {column}"
    if (kind := schema.field(table.partition_column).type) != pa.date32():
        return f"has {table.partition_column} as {kind}, not as date32"
    return None


def _file_fault(lake: Lake, snapshot: Snapshot, file: DataFile) -> str | None:
    column = snapshot.table.time_column
    if file.day == NO_DAY:
        return "has no partition date"
    limits = file.min_max.get(column)
    if limits and all(int(limit) // times.DAY == file.day for limit in limits):
        return None
    days = set(_extreme_days(lake, snapshot, file))
    if None in days:
        return f"holds rows with no {column}"
    if strays := sorted(day for day in days if day is not None and day != file.day):
        return f"holds rows of {times.from_day_number(strays[0])}"
    return None


def _extreme_days(lake: Lake, snapshot: Snapshot, file: DataFile) -> Iterator[int | None]:
    """The first and last date of each piece of the file, and None for rows with no time."""
    column = snapshot.table.time_column
    for rows in lake.scanner.batches(lake.scanner.plan(snapshot, among=[file]), [column]):
        moments = rows[column].cast(pa.int64())
        if moments.null_count:
            yield None
        else:
            yield from (end // times.DAY for end in pc.min_max(moments).as_py().values())
