"""Keeping the attribute index in step with the compacted span files."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import pyarrow as pa

from trace_platform import times
from trace_platform.maintenance.compaction.planner import CompactionEffort, is_irregular, merges
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease, LeaseError
from trace_platform.spans.attribute_index.builder import SPAN_COLUMNS, entries_of
from trace_platform.spans.attribute_index.merging import merged_entries
from trace_platform.spans.attribute_index.runs import Run, as_run, runs_of, span_file_id
from trace_platform.storage.delta.damage import DamagedFileError
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.scanner import Scanner
from trace_platform.storage.store import MissingObjectError
from trace_platform.tables.declaration import Table

_MOST_SPAN_FILES = 64
"""In one run. It bounds the run's tag in the log, and what a delete has to write again."""
_MOST_CONFLICTS = 5
_ERASURE_PATIENCE = 600


class _Goal(Enum):
    """The state that a date of the index is to be brought to."""

    CURRENT = auto()
    """Every compacted span file has entries, and no other file has."""
    PURGED = auto()
    """No entry outlives its span file."""


@dataclass(frozen=True)
class _Step:
    """One commit. It removes some index files, and writes at most one run."""

    remove: Sequence[DataFile] = ()
    keep: Collection[int] = ()
    """The span files whose entries are copied from the removed files."""
    span_file: DataFile | None = None
    """To be indexed."""


def applies(table: Table) -> bool:
    return table.written_by == "index"


def needed(job: Job) -> bool:
    _spans(job, refresh=True)
    return any(_steps(job, day, _Goal.CURRENT) for day in _days(job))


def days_to_index(job: Job) -> list[int]:
    _spans(job, refresh=True)
    return [day for day in _days(job) if _steps(job, day, _Goal.CURRENT)]


def index(job: Job) -> TaskResult:
    """Newest dates first. The dates in the job's options are indexed again from scratch."""
    totals, holder, faults = Counter[str](), None, list[Exception]()
    _spans(job, refresh=True)
    for day in _days(job):
        try:
            _bring_date_to(job, day, _Goal.CURRENT, totals)
        except LeaseError as error:
            holder = error.holder
            totals["dates_skipped"] += 1
        except (DamagedFileError, MissingObjectError) as error:  # The other dates still get done.
            faults.append(error)
    if faults:
        raise faults[0]
    return TaskResult(bool(totals["commits"]), dict(totals), holder)


def purge(job: Job) -> None:
    """Take out the copies of erased values, waiting for whoever is indexing their dates."""
    patience = max(job.options.patience, _ERASURE_PATIENCE)
    job = replace(job, options=replace(job.options, days=(), only_days=(), patience=patience))
    job.handle.refresh("maintenance")
    _spans(job, refresh=True)
    for day in _days(job):
        _bring_date_to(job, day, _Goal.PURGED, Counter())


def unindexed_files(spans: Snapshot, index: Snapshot, day: int) -> list[DataFile]:
    """A date's span files that await indexing. Those that await compaction are not among them."""
    covered = {each for run in runs_of(index, day) for each in run.span_files}
    return [
        file
        for file in _files(spans, day)
        if file.rewrites and file.rows and not is_irregular(spans.table, file)
        if span_file_id(file) not in covered
    ]


def _spans(job: Job, *, refresh: bool = False) -> Snapshot:
    handle = job.lake.catalog.handle(job.table.upstream[0])
    return handle.refresh("maintenance") if refresh else handle.snapshot


def _days(job: Job) -> list[int]:
    days = {*_spans(job).partitions, *job.handle.snapshot.partitions}
    return sorted(days.intersection(job.options.only_days or days), reverse=True)


def _files(snapshot: Snapshot, day: int) -> list[DataFile]:
    return list(snapshot.partitions[day].files.values()) if day in snapshot.partitions else []


def _steps(job: Job, day: int, goal: _Goal) -> list[_Step]:
    """What to do next for a date. Its results may call for further steps."""
    index, spans = job.handle.snapshot, _spans(job)
    live = {span_file_id(file) for file in _files(spans, day)}
    runs = [run for run in runs_of(index, day) if run.span_files & live]
    in_use = {file for run in runs for file in run.files}
    unusable = [file for file in _files(index, day) if file not in in_use]
    if goal is _Goal.CURRENT and any(_is_of_newer_release(job, file) for file in unusable):
        return []
    if unusable:
        return [_Step(remove=unusable)]
    if goal is _Goal.CURRENT and (missing := unindexed_files(spans, index, day)):
        missing.sort(key=lambda file: file.time_span(spans.table), reverse=True)
        return [_Step(span_file=file) for file in missing]
    together = goal is _Goal.CURRENT and len(runs) > 1 and _is_closed(job, day)
    return [
        _Step([file for run in some for file in run.files], kept)
        for some in (_batches(runs, live) if together else ([run] for run in runs))
        if (kept := live & {each for run in some for each in run.span_files}) != some[0].span_files
        or len(some) > 1
    ]


def _is_of_newer_release(job: Job, file: DataFile) -> bool:
    return (file.profile_version or 0) > job.table.profile.version


def _is_closed(job: Job, day: int) -> bool:
    """Whether the date's span files will stay as they are, unless a late span comes."""
    spans = _spans(job)
    closes_at = (day + 1) * times.DAY + times.micros(spans.table.maintenance.closed_after)
    return job.now >= closes_at and not merges(
        spans.table, _files(spans, day), CompactionEffort.FINAL, job.now
    )


def _batches(runs: Sequence[Run], live: set[int]) -> Iterator[list[Run]]:
    """Runs to merge into one. Full ones come last, and stay alone."""
    batch: list[Run] = []
    count = 0
    for run in sorted(runs, key=lambda run: len(run.span_files & live)):
        count += len(run.span_files & live)
        if batch and count > _MOST_SPAN_FILES:
            yield batch
            batch, count = [], len(run.span_files & live)
        batch.append(run)
    if batch:
        yield batch


def _bring_date_to(job: Job, day: int, goal: _Goal, totals: Counter[str]) -> None:
    anew = day in job.options.days
    if not (steps := _steps(job, day, goal)) and not anew:
        return
    if job.options.dry_run:
        for step in steps:
            totals += _counts(step)
        return
    with job.lease(day) as lease:
        if anew and (files := _files(job.handle.snapshot, day)):
            _take(job, lease, day, _Step(remove=files), totals)
        # Later files are left, or it might never end.
        present = {file.path for file in _files(_spans(job, refresh=True), day)}
        conflicts = 0
        while steps := [
            step
            for step in _steps(job, day, goal)
            if not step.span_file or step.span_file.path in present
        ]:
            try:
                for step in steps:
                    _take_or_drop(job, lease, day, step, totals)
            except (CommitConflictError, MissingObjectError):
                conflicts += 1
                if conflicts > _MOST_CONFLICTS:
                    raise
                job.handle.refresh("maintenance")
            # A file that was erased while it was being indexed must lose its entries at once.
            _spans(job, refresh=True)


def _take_or_drop(job: Job, lease: HeldLease, day: int, step: _Step, totals: Counter[str]) -> None:
    """Index files that cannot be read are dropped, so that they never hold up an erasure."""
    try:
        _take(job, lease, day, step, totals)
    except (DamagedFileError, MissingObjectError):
        if not step.keep:
            raise
        _take(job, lease, day, _Step(remove=step.remove), totals)


def _take(job: Job, lease: HeldLease, day: int, step: _Step, totals: Counter[str]) -> None:
    store, memory = job.lake.store, job.lake.settings.rewrite_memory
    uncached, covered = Scanner(store, 0, 0), set(step.keep)
    entries: Iterable[pa.Table] = ()
    if file := step.span_file:
        if not _spans(job, refresh=True).holds(file):
            return
        job.tell(f"indexing {file.rows:,} spans of {times.from_day_number(day)}")
        spans = uncached.row_groups(uncached.plan(_spans(job), among=[file]), SPAN_COLUMNS)
        covered, entries = {span_file_id(file)}, entries_of(file, spans, memory)
    elif covered:
        job.tell(f"merging {len(step.remove):,} files of {times.from_day_number(day)}")
        entries = merged_entries(uncached, job.handle.snapshot, step.remove, covered, memory)
    staged: list[writer.StagedFile] = []
    for some in entries:
        lease.check()
        staged += writer.write(store, job.table, some, rewrites=1)
        staged = writer.renewed(store, job.table, staged)

    def require_no_rival(base: Snapshot) -> None:
        if file and any(covered & run.span_files for run in runs_of(base, day)):
            raise CommitConflictError(f"Another task has indexed {file.key}.")

    lease.check()
    added = as_run(staged, covered)
    job.handle.commit(
        CommitRequest(operation="INDEX", add=added, remove=step.remove, require=require_no_rival)
    )
    totals += _counts(step) + Counter(bytes_written=sum(each.size for each in staged))


def _counts(step: _Step) -> Counter[str]:
    if step.span_file:
        return Counter(commits=1, files_indexed=1, spans_indexed=step.span_file.rows or 0)
    if step.keep:
        return Counter(commits=1, files_merged=len(step.remove))
    return Counter(commits=1, files_dropped=len(step.remove))
