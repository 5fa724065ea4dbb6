"""How long the settings keep each table's rows, and the bounds."""

from datetime import timedelta

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.tasks import derive, index
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY, HOUR


def retention_of(lake: Lake, table: Table) -> timedelta | None:
    """None too for a derived table or an index, which loses its rows with their spans."""
    settings = lake.settings
    for name in settings.table_retention:
        if name not in lake.catalog.handles and not name.startswith("datasets/"):
            raise InvalidInputError(
                f"TRACE_PLATFORM_TABLE_RETENTION names {name!r}, which is not a table."
            )
        if name in lake.catalog.handles and _follows_spans(lake.catalog.handle(name).table):
            raise InvalidInputError(
                f"TRACE_PLATFORM_TABLE_RETENTION names {name}, which must agree with the spans "
                f"that it is derived from. Set the retention of {TRACE_SPANS.name} instead."
            )
    if table.name in settings.table_retention:
        return settings.table_retention[table.name]
    if _follows_spans(table) or not table.maintenance.expires:
        return None
    return retention_of(lake, TRACE_SPANS) if table.written_by == "derive" else settings.retention


def bounds_horizon(job: Job) -> int:
    """The hour from which the settings keep bounds."""
    age = job.lake.settings.bounds_retention
    horizon = (job.now - times.micros(age)) // HOUR * HOUR if age else 0
    return max(horizon, (first_kept_day(job) or 0) * DAY, 0)


def first_kept_day(job: Job) -> int | None:
    age = retention_of(job.lake, job.table)
    return (job.now - times.micros(age)) // DAY if age else None


def _follows_spans(table: Table) -> bool:
    return derive.applies(table) or index.applies(table)
