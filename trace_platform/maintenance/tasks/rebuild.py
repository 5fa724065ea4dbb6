"""Restoring from the lake all that Postgres and the derived tables hold."""

from dataclasses import dataclass, replace
from typing import cast

from trace_platform.datasets.registry import refresh_registered
from trace_platform.lake import Lake
from trace_platform.maintenance import bounds, erasure
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.retention_periods import bounds_horizon
from trace_platform.maintenance.tasks import derive, index
from trace_platform.postgres import recovery
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload


@dataclass(frozen=True)
class Rebuilt:
    """What `rebuild` restored."""

    tables: int
    files_given_bounds: int
    derived_rows: dict[str, int]
    """By table."""
    files_indexed: int


@workload("maintenance")
def rebuild(lake: Lake, options: TaskOptions) -> Rebuilt:
    """Safe beside servers: bounds only widen, and each derived table changes in one commit."""
    refresh_registered(lake.datasets, "maintenance")
    job = Job(lake, "rebuild", TRACE_SPANS.name, options)
    with job.lease(), lake.catalog.reading():
        for name in lake.catalog.handles:
            _restore_state(lake, name)
        files = _restore_bounds(job)
        derived = {each.table_name: _derive_anew(each) for each in erasure.derived_jobs(job)}
        indexed = sum(_index_anew(each) for each in erasure.index_jobs(job))
    return Rebuilt(len(lake.catalog.handles), files, derived, indexed)


def _restore_state(lake: Lake, name: str) -> None:
    snapshot = lake.catalog.handle(name).refresh("maintenance")
    recovery.rewind(lake.database, snapshot.table_id, snapshot.version)
    lake.catalog.announce(lake.catalog.handle(name).refresh("maintenance"))
    recovery.forget_namesakes(lake.database, snapshot.table_id, name)


def _restore_bounds(job: Job) -> int:
    lake, snapshot, horizon = job.lake, job.handle.snapshot, bounds_horizon(job)
    if horizon:
        lake.time_index.bounds.drop_before(horizon)
    bounds.record_files(lake, snapshot, list(snapshot.files()), horizon, job.tell)
    lake.time_index.bounds.lower_horizon(horizon)
    return snapshot.file_count


def _derive_anew(job: Job) -> int:
    days = {*job.lake.catalog.snapshot(TRACE_SPANS).partitions, *job.handle.snapshot.partitions}
    derive.derive_table(replace(job, options=replace(job.options, days=days)))
    return job.handle.snapshot.row_count


def _index_anew(job: Job) -> int:
    days = set(job.handle.snapshot.partitions)
    result = index.index(replace(job, options=replace(job.options, days=days)))
    return cast(int, result.details.get("files_indexed", 0))
