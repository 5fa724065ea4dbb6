"""Restoring from the lake all that Postgres and the derived tables hold."""

from dataclasses import dataclass, replace

from trace_platform.control import recovery
from trace_platform.lake.catalog import refresh_registered
from trace_platform.lake.lake import Lake
from trace_platform.maintenance import bounds, derive, erasure
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.retention import bounds_horizon
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload


@dataclass(frozen=True)
class Rebuilt:
    tables: int
    files_given_bounds: int
    derived_rows: dict[str, int]
    """By table."""


@workload("maintenance")
def rebuild(lake: Lake, options: TaskOptions) -> Rebuilt:
    """Safe beside servers: bounds only widen, and each derived table changes in one commit."""
    refresh_registered(lake, "maintenance")
    job = Job(lake, "rebuild", TRACE_SPANS.name, options)
    with job.lease(), lake.reading():
        for name in lake.handles:
            _restore_state(lake, name)
        files = _restore_bounds(job)
        derived = {each.table_name: _derive_anew(each) for each in erasure.derived_jobs(job)}
    return Rebuilt(len(lake.handles), files, derived)


def _restore_state(lake: Lake, name: str) -> None:
    snapshot = lake.handle(name).refresh("maintenance")
    recovery.rewind(lake.database, snapshot.table_id, snapshot.version)
    lake.announce(lake.handle(name).refresh("maintenance"))


def _restore_bounds(job: Job) -> int:
    lake, snapshot, horizon = job.lake, job.handle.snapshot, bounds_horizon(job)
    if horizon:
        lake.bounds.drop_before(horizon)
    bounds.record_files(lake, snapshot, list(snapshot.files()), horizon, job.tell)
    lake.bounds.lower_horizon(horizon)
    return snapshot.file_count


def _derive_anew(job: Job) -> int:
    days = {*job.lake.snapshot(TRACE_SPANS).partitions, *job.handle.snapshot.partitions}
    derive.derive_table(replace(job, options=replace(job.options, days=days)))
    return job.handle.snapshot.row_count
