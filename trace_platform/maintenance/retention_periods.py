"""How long the settings keep each table's rows, and the bounds."""

from datetime import timedelta

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.tasks import derive, index
from trace_platform.storage.format import SEALED_FORMATS
from trace_platform.tables.declaration import Merge, Table
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY, HOUR


def retention_of(lake: Lake, table: Table) -> timedelta | None:
    """None too for a derived table or an index, whose rows go with their spans unless sealed."""
    settings = lake.settings
    for name in settings.table_retention:
        _require_possible(lake, name)
    if _follows_spans(table):
        return None
    if table.name in settings.table_retention:
        return settings.table_retention[table.name]
    if not table.maintenance.expires:
        return None
    return retention_of(lake, TRACE_SPANS) if table.written_by == "derive" else settings.retention


def history_of(lake: Lake, table: Table) -> timedelta | None:
    """How long a derived table's sealed dates stay. None if spans never expire.

    Rollups name no trace or user. So by default they stay as long as any rule keeps traces, and
    dashboards go on showing all the traffic rather than the kept part.
    """
    settings, spans = lake.settings, retention_of(lake, TRACE_SPANS)
    if spans is None or table.name in settings.table_retention:
        return settings.table_retention.get(table.name)
    rules = settings.keep if table.maintenance.merge is Merge.SUM else ()
    return max([spans, *(rule.period for rule in rules if rule.period)])


def thins(lake: Lake) -> bool:
    """Whether anything outlives the spans' retention, so that dates cannot simply be dropped."""
    settings, kept = lake.settings, lake.catalog.handles.get(KEPT_TRACES.name)
    history = any(name in SEALED_FORMATS for name in settings.table_retention)
    return bool(settings.keep or history or (kept and kept.snapshot.file_count))


def bounds_horizon(job: Job) -> int:
    """The hour from which the settings keep bounds. Kept traces keep theirs."""
    age, first = job.lake.settings.bounds_retention, first_kept_day(job) or 0
    horizon = (job.now - times.micros(age)) // HOUR * HOUR if age else 0
    return max(horizon, 0 if thins(job.lake) else first * DAY, 0)


def first_kept_day(job: Job) -> int | None:
    age = retention_of(job.lake, job.table)
    return first_day_within(job, age) if age else None


def first_day_within(job: Job, age: timedelta) -> int:
    """All of every earlier date is older than this age."""
    return (job.now - times.micros(age)) // DAY


def _require_possible(lake: Lake, name: str) -> None:
    settings, tables = lake.settings, lake.catalog.declared
    names = f"TRACE_PLATFORM_TABLE_RETENTION names {name}"
    if name not in tables and not name.startswith("datasets/"):
        raise InvalidInputError(
            f"TRACE_PLATFORM_TABLE_RETENTION names {name!r}, which is not a table."
        )
    if name in SEALED_FORMATS:
        spans = settings.table_retention.get(TRACE_SPANS.name, settings.retention)
        if spans is None or settings.table_retention[name] < spans:
            raise InvalidInputError(
                f"{names}, which must agree with the spans for as long as they are kept. Give "
                f"{TRACE_SPANS.name} a retention that is no longer than this one."
            )
    elif name in tables and _follows_spans(tables[name]):
        raise InvalidInputError(
            f"{names}, which must agree with the spans that it is derived from. Of such tables, "
            f"only {', '.join(SEALED_FORMATS)} can outlive them."
        )


def _follows_spans(table: Table) -> bool:
    return derive.applies(table) or index.applies(table)
