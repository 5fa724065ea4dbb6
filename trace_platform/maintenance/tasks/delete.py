"""Erasing whole traces, by id or by attribute."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

import orjson
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.maintenance import erasure, trace_dates
from trace_platform.maintenance.compaction.rewrite import Rewrite
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.lease import HeldLease
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import DELETIONS_FOLDER
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Attribute, Between, OneOf
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload

MOST_TRACES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class TracesToDelete:
    """The traces to erase: these ids, or those that have every one of these attributes."""

    trace_ids: Sequence[str] = ()
    attributes: Sequence[tuple[str, str]] = ()
    start: datetime | None = None
    end: datetime | None = None
    """Where to look for the attributes. A trace that has them is erased whole."""


@dataclass(frozen=True, kw_only=True)
class Deletion:
    """What a delete erased, or would erase in a dry run."""

    traces: int
    spans: int
    dates: list[str]
    files_rewritten: int
    dry_run: bool
    record: str | None = None
    """The key in the lake of the note that says what was erased."""
    bytes_gone_after: datetime | None = None
    """The first vacuum after this deletes the old files, unless a reader still pins them."""


@dataclass(frozen=True, kw_only=True)
class _Record:
    requested_at: datetime
    requested_by: str
    attribute_keys: list[str]
    """Their values are part of what is erased."""
    trace_ids: list[str]
    spans: int
    version: int | None = None
    """Of `trace_spans`, from which the traces are gone. None if the command did not finish."""


@dataclass
class _Found:
    files: set[DataFile] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    days: set[int] = field(default_factory=set)
    rows: int = 0


@workload("maintenance")
def delete_traces(lake: Lake, selection: TracesToDelete, options: TaskOptions) -> Deletion:
    """One commit takes the spans away. Then every table that is made from them follows."""
    if bool(selection.trace_ids) == bool(selection.attributes):
        raise InvalidInputError("Give either trace ids or attributes to delete by.")
    if selection.trace_ids and (selection.start or selection.end):
        raise InvalidInputError("A start or an end goes only with attributes.")
    job = Job(lake, "delete", TRACE_SPANS.name, options)
    job.handle.refresh("maintenance")
    job.handle.snapshot.require_writable(removing_rows=True)
    ids = _selected(job, selection)
    if options.dry_run:
        return _report(_find(lake, trace_dates.plans(lake, job.handle.snapshot, ids)), dry_run=True)
    with job.lease() as lease:
        report = _erase_spans(job, lease, ids, [key for key, _ in selection.attributes])
    hooks_of(job).after_erasure()
    gone = lake.clock() + lake.settings.vacuum_grace
    return replace(report, bytes_gone_after=gone) if report.spans else report


def _selected(job: Job, selection: TracesToDelete) -> list[str]:
    if selection.trace_ids:
        ids = {parse_trace_id(text) for text in selection.trace_ids}
    else:
        ids = set.intersection(*(_having(job, selection, *pair) for pair in selection.attributes))
    if len(ids) > MOST_TRACES:
        raise InvalidInputError(
            f"That is {len(ids):,} traces, and one delete takes {MOST_TRACES:,}. "
            "Take them in parts, with a start and an end."
        )
    return sorted(ids)


def _having(job: Job, selection: TracesToDelete, key: str, value: str) -> set[str]:
    job.tell(f"searching by {key}")
    start = times.micros(selection.start) if selection.start else -times.END_OF_TIME
    end = times.micros(selection.end) if selection.end else times.END_OF_TIME
    # As in Jaeger's API, the value is the attribute's text, or that of an array's element.
    attribute = Attribute(key, "text", value)
    reader, ids = job.lake.scanner, set()
    plan = reader.plan(job.handle.snapshot, Between("start_time", start, end), attribute)
    for spans in reader.batches(plan, ["trace_id"]):
        ids.update(spans["trace_id"].to_pylist())
    return ids


def _find(lake: Lake, plans: Iterable[ScanPlan]) -> _Found:
    found = _Found()
    for plan in plans:
        time_column = plan.snapshot.table.time_column
        for part in plan.parts:
            for rows in lake.scanner.batches(
                replace(plan, parts=[part]), ["trace_id", time_column]
            ):
                found.files.add(part.file)
                found.ids.update(rows["trace_id"].unique().to_pylist())
                found.days |= {part.file.day, *trace_dates.of_rows(rows[time_column])}
                found.rows += len(rows)
    return found


def _without(job: Job, lease: HeldLease, snapshot: Snapshot, found: _Found) -> Rewrite:
    rewrite, doomed = Rewrite(job.lake, snapshot, lease.check), OneOf("trace_id", found.ids)
    for number, file in enumerate(found.files, 1):
        job.tell(f"rewriting file {number:,} of {len(found.files):,}")
        rewrite.filter(file, lambda rows: rows.filter(pc.invert(matches(rows, doomed))))
    return rewrite


def _erase_spans(job: Job, lease: HeldLease, ids: Sequence[str], keys: list[str]) -> Deletion:
    lake, snapshot = job.lake, job.handle.snapshot
    found = _find(lake, trace_dates.plans(lake, snapshot, ids))
    if not found.files:
        return _report(found, dry_run=False)
    change = _without(job, lease, snapshot, found).change("DELETE", erased_days=found.days)
    record = _Record(
        requested_at=lake.clock(),
        requested_by=lake.pins.reader_id,
        attribute_keys=keys,
        trace_ids=sorted(found.ids),
        spans=found.rows,
    )
    key = f"{DELETIONS_FOLDER}/{record.requested_at:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}.json"
    lake.store.put(key, orjson.dumps(asdict(record)))
    lease.check()
    after = job.handle.commit(lease.fenced(change))
    erasure.stamp_more(job, trace_dates.of_traces(lake, after, record.trace_ids) - found.days)
    lake.store.put(key, orjson.dumps(asdict(replace(record, version=after.version))))
    return replace(_report(found, dry_run=False), record=key)


def _report(found: _Found, *, dry_run: bool) -> Deletion:
    return Deletion(
        traces=len(found.ids),
        spans=found.rows,
        dates=[str(times.from_day_number(day)) for day in sorted(found.days - {NO_DAY})],
        files_rewritten=len(found.files),
        dry_run=dry_run,
    )
