"""Dropping the dates, and the bounds, that have outlived their retention."""

from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.retention_periods import first_kept_day
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.times import DAY


def needed(job: Job) -> bool:
    return bool(_expired(job)) or hooks_of(job).has_expired_entries()


def expire(job: Job) -> TaskResult:
    hooks, files = hooks_of(job), _expired(job)
    if job.options.dry_run or not (files or hooks.has_expired_entries()):
        of_indexes = hooks.expire_entries() if job.options.dry_run else {}
    else:
        if files:
            hooks.before_expiry()
        with job.lease() as lease:
            if files := _expired(job):
                job.tell(f"dropping {len(files):,} files")
                hooks.drop_expired(lease, files)
            of_indexes = hooks.expire_entries()
        if files:
            hooks.after_expiry()
    dropped = {
        "dates_dropped": len({file.day for file in files}),
        "rows_dropped": sum(file.rows or 0 for file in files),
    }
    details = {**(dropped if files else {}), **of_indexes}
    return TaskResult(bool(details), details)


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
