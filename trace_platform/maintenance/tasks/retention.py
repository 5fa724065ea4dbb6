"""Dropping the dates, and the bounds, that have outlived their retention."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from trace_platform import times
from trace_platform.derive.engine.watermarks import covered_version, invalidation_markers
from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.maintenance import bounds, erasure, trace_dates
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.maintenance.tasks import derive
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import Between
from trace_platform.tables.declaration import Table
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES
from trace_platform.times import DAY, HOUR


def retention_of(lake: Lake, table: Table) -> timedelta | None:
    """None for a derived table too, which loses its rows together with their spans."""
    settings = lake.settings
    for name in settings.table_retention:
        if name not in lake.catalog.handles and not name.startswith("datasets/"):
            raise InvalidInputError(
                f"TRACE_PLATFORM_TABLE_RETENTION names {name!r}, which is not a table."
            )
        if name in lake.catalog.handles and derive.applies(lake.catalog.handle(name).table):
            raise InvalidInputError(
                f"TRACE_PLATFORM_TABLE_RETENTION names {name}, which must agree with the spans "
                f"that it is derived from. Set the retention of {TRACE_SPANS.name} instead."
            )
    if table.name in settings.table_retention:
        return settings.table_retention[table.name]
    if derive.applies(table) or not table.maintenance.expires:
        return None
    return retention_of(lake, TRACE_SPANS) if table.written_by == "derive" else settings.retention


def bounds_horizon(job: Job) -> int:
    """The hour from which the settings keep bounds."""
    age = job.lake.settings.bounds_retention
    horizon = (job.now - times.micros(age)) // HOUR * HOUR if age else 0
    return max(horizon, (_first_kept_day(job) or 0) * DAY, 0)


def needed(job: Job) -> bool:
    return bool(_expired(job)) or _bounds_are_due(job)


def expire(job: Job) -> TaskResult:
    files, bounds_due = _expired(job), _bounds_are_due(job)
    if not job.options.dry_run and (files or bounds_due):
        if files:
            _derive_downstream(job)  # Which leaves few spans to look through for their traces.
        with job.lease() as lease:
            if files := _expired(job):
                _drop(job, lease, files)
            if bounds_due:
                job.lake.time_index.bounds.drop_before(bounds_horizon(job))
        if files:
            _derive_downstream(job)
    details: dict[str, int | str] = {}
    if files:
        details["dates_dropped"] = len({file.day for file in files})
        details["rows_dropped"] = sum(file.rows or 0 for file in files)
    if bounds_due:
        details["bounds_from"] = times.rfc3339(times.from_micros(bounds_horizon(job)))
    return TaskResult(bool(details), details)


def _first_kept_day(job: Job) -> int | None:
    age = retention_of(job.lake, job.table)
    return (job.now - times.micros(age)) // DAY if age else None


def _expired(job: Job) -> list[DataFile]:
    if (first := _first_kept_day(job)) is None:
        return []
    # A file with rows of a later date waits for compaction to move them.
    return [
        file
        for day, partition in job.handle.snapshot.partitions.items()
        if NO_DAY < day < first
        for file in partition.files.values()
        if file.time_span(job.table)[1] < first * DAY
    ]


def _bounds_are_due(job: Job) -> bool:
    if job.table_name != TRACE_SPANS.name or not (horizon := bounds_horizon(job)):
        return False
    return horizon > bounds.current_horizon(job.lake)


def _derive_downstream(job: Job) -> None:
    for each in erasure.derived_jobs(job) if job.table_name == TRACE_SPANS.name else ():
        # Queries distrust the stamped dates until the holder, or the next run, has derived them.
        with suppress(LeaseError):
            derive.derive_table(each)


def _drop(job: Job, lease: HeldLease, files: list[DataFile]) -> None:
    job.tell(f"dropping {len(files):,} files")
    change = CommitRequest(operation="DELETE", remove=files)
    if job.table_name != TRACE_SPANS.name:
        lease.check()
        job.handle.commit(lease.fenced(change))
        return
    lake, dropped = job.lake, {file.day for file in files}
    summaries = lake.catalog.handle(TRACE_SUMMARIES).refresh("maintenance")
    spans = job.handle.refresh("maintenance")
    edge = (max(dropped) + 1) * DAY
    straddle = (
        Between("start_time", -times.END_OF_TIME, edge),
        Between("last_start_time", edge, 2**62),
    )
    suspects = trace_dates.trace_ids(lake, lake.scanner.plan(summaries, *straddle))
    suspects |= trace_dates.traces_since(lake, spans, covered_version(summaries))
    days = dropped | trace_dates.of_traces(lake, spans, _begun_on(lake, spans, dropped, suspects))
    lease.check()
    after = job.handle.commit(
        lease.fenced(replace(change, version_markers=invalidation_markers(days)))
    )
    late = _begun_on(lake, spans, dropped, trace_dates.traces_since(lake, after, spans.version))
    erasure.stamp_more(job, trace_dates.of_traces(lake, after, late) - days)


def _begun_on(lake: Lake, spans: Snapshot, days: set[int], ids: set[str]) -> list[str]:
    """Those of the traces that have a span on one of these dates."""
    those = replace(spans, partitions={d: p for d, p in spans.partitions.items() if d in days})
    plans = trace_dates.plans(lake, those, sorted(ids))
    return sorted({each for plan in plans for each in trace_dates.trace_ids(lake, plan)})
