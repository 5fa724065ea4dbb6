"""Compacting and clustering. They differ only in the dates they take, and in how hard they try."""

from collections import Counter

from trace_platform import times
from trace_platform.maintenance.compaction.planner import (
    CompactionEffort,
    Files,
    is_irregular,
    merges,
)
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY
from trace_platform.storage.delta.handle import CommitConflictError
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.store import MissingObjectError

_MOST_CONFLICTS = 5


def compact(job: Job) -> TaskResult:
    outcome = _merge_dates(
        job, CompactionEffort.THOROUGH if job.options.thorough else CompactionEffort.TIERED
    )
    covered = hooks_of(job).cover_files()
    return TaskResult(
        outcome.worked or bool(covered), {**outcome.details, **covered}, outcome.holder
    )


def cluster(job: Job) -> TaskResult:
    return _merge_dates(job, CompactionEffort.FINAL)


def needs_compacting(job: Job) -> bool:
    """Whether small files have piled up, or some file is amiss."""
    for planned in _planned(job, CompactionEffort.TIERED).values():
        files = [file for sources in planned for file in sources]
        if len(files) >= job.table.maintenance.compact_min_files or any(
            is_irregular(job.table, file) for file in files
        ):
            return True
    return bool(hooks_of(job).uncovered_files())


def needs_clustering(job: Job) -> bool:
    return bool(_planned(job, CompactionEffort.FINAL))


def days_to_cluster(job: Job) -> list[int]:
    return list(_planned(job, CompactionEffort.FINAL))


def _planned(job: Job, effort: CompactionEffort) -> dict[int, list[Files]]:
    """The first merges of each date that has any, newest first."""
    closed_before = job.now - times.micros(job.table.maintenance.closed_after)
    return {
        day: planned
        for day, partition in sorted(job.handle.snapshot.partitions.items(), reverse=True)
        if not job.options.only_days or day in job.options.only_days
        if effort is not CompactionEffort.FINAL or (day + 1) * times.DAY <= closed_before
        if (planned := merges(job.table, partition.files.values(), effort, job.now))
    }


def _merge_dates(job: Job, effort: CompactionEffort) -> TaskResult:
    if job.options.dry_run:
        planned = [sources for some in _planned(job, effort).values() for sources in some]
        files = [file for sources in planned for file in sources]
        facts = {"files_merged": len(files), "bytes_read": sum(file.size for file in files)}
        return TaskResult(bool(files), facts if files else {})
    totals, holder, days = Counter[str](), None, list(_planned(job, effort))
    while days:
        day = days.pop(0)
        try:
            with job.lease(day) as lease:
                # Rows that were in the wrong partition may have given other dates work.
                days += _merge_date(job, lease, day, effort, totals) - {day, *days}
        except LeaseError as error:
            holder = error.holder
            totals["dates_skipped"] += 1
    return TaskResult(bool(totals["merges"]), dict(totals), holder)


def _merge_date(
    job: Job, lease: HeldLease, day: int, effort: CompactionEffort, totals: Counter[str]
) -> set[int]:
    """Returns the dates that it wrote to. Later appends are left, or it might never end."""
    paths = {file.path for file in _files(job.handle.snapshot, day)}
    written: set[int] = set()
    conflicts = 0
    while True:
        files = [file for file in _files(job.handle.snapshot, day) if file.path in paths]
        if not (planned := merges(job.table, files, effort, job.now)):
            return written
        try:
            for sources in planned:
                added = _merge(job, lease, sources, totals)
                paths.update(file.path for file in added)
                written.update(file.day for file in added)
        except (CommitConflictError, MissingObjectError):
            conflicts += 1
            if conflicts > _MOST_CONFLICTS:
                raise
            job.handle.refresh("maintenance")


def _merge(job: Job, lease: HeldLease, sources: Files, totals: Counter[str]) -> Files:
    day = sources[0].day
    date = "no date" if day == NO_DAY else times.from_day_number(day)
    job.tell(f"merging {len(sources):,} files of {date}")
    before = job.handle.snapshot
    rewrite = Rewrite(job.lake, before, lease.check)
    rewrite.merge(sources)
    change = rewrite.change("OPTIMIZE")
    lease.check()
    after = job.handle.commit(change)
    totals.update(
        merges=1,
        files_merged=len(sources),
        files_written=len(change.add),
        bytes_read=sum(file.size for file in sources),
        bytes_written=sum(file.size for file in change.add),
        rows_written=sum(file.rows for file in change.add),
    )
    ours = {file.path for file in change.add}
    return [file for file in after.added_since(before) if file.path in ours]


def _files(snapshot: Snapshot, day: int) -> Files:
    return list(snapshot.partitions[day].files.values()) if day in snapshot.partitions else []
