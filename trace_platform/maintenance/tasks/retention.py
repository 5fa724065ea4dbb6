"""Dropping or thinning the dates, and the bounds, that have outlived their retention."""

from contextlib import suppress
from dataclasses import replace

from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.job import Details, Job, TaskResult
from trace_platform.maintenance.lease import LeaseError
from trace_platform.maintenance.retention import sealed_rows, thinning
from trace_platform.maintenance.retention.policy import policy_checksum
from trace_platform.maintenance.retention.wanted import WantedMeanwhileError, require_valid_rules
from trace_platform.maintenance.retention_periods import first_kept_day, thins
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import RETENTION_POLICY, SEALED_FORMATS
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY


def needed(job: Job) -> bool:
    try:
        require_valid_rules(job.lake.settings)
    except InvalidInputError:
        return job.table_name == TRACE_SPANS.name  # That run fails, and shows why.
    if job.table_name in SEALED_FORMATS:
        return sealed_rows.needs_expiring(job)
    has_dates = thinning.needed(job) if _thins(job) else bool(_expired(job))
    return has_dates or hooks_of(job).has_expired_entries()


def expire(job: Job) -> TaskResult:
    require_valid_rules(job.lake.settings)
    if job.table_name in SEALED_FORMATS:
        details = sealed_rows.expire(job)
        return TaskResult(bool(details), details)
    of_dates = _expire_dates(job)
    if of_dates.worked and job.table_name == TRACE_SPANS.name and not job.options.dry_run:
        with suppress(LeaseError):  # The retention of that table then does it.
            sealed_rows.drop_orphaned_messages(replace(job, table_name=GEN_AI_SPANS.name))
    of_indexes = _expire_entries(job)
    return TaskResult(of_dates.worked or bool(of_indexes), {**of_dates.details, **of_indexes})


def _expire_dates(job: Job) -> TaskResult:
    if not _thins(job):
        with suppress(WantedMeanwhileError):
            return _drop_whole_dates(job)
    return thinning.thin(job)


def _thins(job: Job) -> bool:
    if job.table_name != TRACE_SPANS.name or first_kept_day(job) is None:
        return False
    if kept := job.lake.catalog.handles.get(KEPT_TRACES.name):
        kept.refresh("maintenance")
    return thins(job.lake)


def _drop_whole_dates(job: Job) -> TaskResult:
    def require_nothing_kept(_: Snapshot) -> None:
        if _thins(job):
            raise WantedMeanwhileError("The first trace was kept while retention ran.")

    hooks, files = hooks_of(job), _expired(job)
    if files and not job.options.dry_run:
        hooks.before_expiry()
        with job.lease() as lease:
            if files := _expired(job):
                job.tell(f"dropping {len(files):,} files")
                policy = {RETENTION_POLICY: policy_checksum(job.lake.settings)}
                change = CommitRequest(
                    operation="DELETE",
                    remove=files,
                    transactions=policy,
                    require=require_nothing_kept,
                )
                hooks.drop_expired(lease, change)
        if files:
            hooks.after_expiry()
    dropped = {
        "dates_dropped": len({file.day for file in files}),
        "rows_dropped": sum(file.rows or 0 for file in files),
        "bytes_dropped": sum(file.size for file in files),
    }
    return TaskResult(bool(files), dropped if files else {})


def _expire_entries(job: Job) -> Details:
    hooks = hooks_of(job)
    if job.options.dry_run or not hooks.has_expired_entries():
        return hooks.expire_entries()
    with job.lease():
        return hooks.expire_entries()


def _expired(job: Job) -> list[DataFile]:
    if (first := first_kept_day(job)) is None:
        return []
    # A file with rows of a later date waits for compaction to move them.
    return [
        file
        for day, partition in job.handle.snapshot.partitions.items()
        if NO_DAY < day < first
        for file in partition.files.values()
        if file.time_span(job.table)[1] < first * DAY
    ]
