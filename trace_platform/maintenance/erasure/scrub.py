"""Removing attributes, such as a leaked secret, from stored spans. The traces stay."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import with_columns
from trace_platform.derive.tables.gen_ai.vocabulary import EXCEPTION_MESSAGE, KEYS
from trace_platform.errors import InvalidInputError
from trace_platform.lake import Lake
from trace_platform.maintenance import erasure, trace_dates
from trace_platform.maintenance.erasure import records, rows, traces, unreached
from trace_platform.maintenance.erasure.attributes import (
    borrowing_calls,
    calls_without,
    spans_without,
)
from trace_platform.maintenance.erasure.records import Erasure
from trace_platform.maintenance.erasure.rows import RowChoice
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.format import UNKNOWN_TRACES_ERASED
from trace_platform.storage.scan.expressions import Attribute, Expression, any_of
from trace_platform.tables.attribute_scopes import SCOPES, AttributeScope
from trace_platform.tables.gen_ai_spans import CONTENT, GEN_AI_SPANS
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload

_MOST_FOLLOWED_TRACES = 1_000_000
"""With more on one date, it is cheaper to suppose that they reach every other date."""
_SPAN = ("trace_id", "span_id")
_ERROR_KEYS = {EXCEPTION_MESSAGE, *KEYS["error_message"]}


@dataclass(frozen=True, kw_only=True)
class AttributesToScrub:
    """The attributes to remove, from the spans that start within a window or from all."""

    keys: Sequence[str]
    start: datetime | None = None
    end: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Scrubbing:
    """What a scrub changed, or would change in a dry run."""

    spans: int
    dates: list[str]
    files_rewritten: int
    other_rows: dict[str, int]
    """By table: the rows that had outlived their spans, or could not be derived again."""
    not_reached: list[str]
    dry_run: bool
    record: str | None = None
    bytes_gone_after: datetime | None = None


@dataclass
class _Tally:
    spans: int = 0
    files: int = 0
    days: set[int] = field(default_factory=set)
    sealed_rows: int = 0

    @property
    def rows(self) -> int:
        return self.spans + self.sealed_rows


@workload("maintenance")
def scrub(lake: Lake, wanted: AttributesToScrub, options: TaskOptions) -> Scrubbing:
    """Each date changes in one commit. Then every table that is made from spans follows."""
    if not wanted.keys or not all(wanted.keys):
        raise InvalidInputError("Give the key of each attribute to scrub.")
    if wanted.start and wanted.end and wanted.end <= wanted.start:
        raise InvalidInputError("The end must be after the start.")
    if "service.name" in wanted.keys:
        raise InvalidInputError(
            "service.name cannot be scrubbed, since every table is laid out by it. To erase a "
            "service's traces, use `delete --attribute service.name=NAME`."
        )
    record = records.new_record(
        lake, "scrub", attribute_keys=sorted(set(wanted.keys)), start=wanted.start, end=wanted.end
    )
    if options.dry_run:
        return _report(lake, _scrub(lake, record, options), options)
    lake.catalog.handle(TRACE_SPANS).refresh("maintenance").require_writable(removing_rows=True)
    with traces.lease(lake, options):
        report = _report(lake, _scrub_recorded(lake, record, options), options)
    return replace(report, record=record.key, bytes_gone_after=records.bytes_gone_after(lake))


def carry_out(lake: Lake, record: Erasure, options: TaskOptions) -> int:
    """Gives the number of spans and other rows that had the attributes."""
    return (_scrub if options.dry_run else _scrub_recorded)(lake, record, options).rows


def _scrub_recorded(lake: Lake, record: Erasure, options: TaskOptions) -> _Tally:
    with records.recording(lake, record) as learned:
        tally = _scrub(lake, record, options)
        learned["spans"] = max(record.spans, tally.spans)
        learned["version"] = record.version or lake.catalog.snapshot(TRACE_SPANS).version
    return tally


def _scrub(lake: Lake, record: Erasure, options: TaskOptions) -> _Tally:
    job, tally = Job(lake, "scrub", TRACE_SPANS.name, options), _Tally()
    spans = job.handle.refresh("maintenance")
    history = lake.catalog.handle(GEN_AI_SPANS).refresh("maintenance")
    window = erasure.window(record.start, record.end)
    days = {*spans.between(window.low, window.high), *history.between(window.low, window.high)}
    for day in sorted(days, reverse=True):
        with lake.catalog.reading():
            _scrub_date(job, record, day, tally)
    if not options.dry_run:
        with lake.catalog.reading():
            # A date may have been sealed after its turn, with what it inherits from an earlier one.
            sealed = sealed_days(lake.catalog.handle(GEN_AI_SPANS).refresh("maintenance"))
            for day in (sealed - sealed_days(history)) & days:
                tally.sealed_rows += _scrub_sealed_calls(job, record, day)
            hooks_of(job).after_erasure()
    return tally


def _having(record: Erasure, scopes: tuple[AttributeScope, ...] = SCOPES) -> list[Expression]:
    keys = (Attribute(key, "exists", scopes=scopes) for key in record.attribute_keys)
    return [erasure.window(record.start, record.end), any_of(keys)]


def _scrub_date(job: Job, record: Erasure, day: int, tally: _Tally) -> None:
    lake, choice = job.lake, RowChoice(_having(record), [day])
    job.tell("searching" if day == NO_DAY else f"searching {times.from_day_number(day)}")

    def find() -> tuple[set[DataFile], set[str], int]:
        files, ids, count = set[DataFile](), set[str](), 0
        for file, spans in choice.found_in(lake.scanner, job.handle.snapshot, ["trace_id"]):
            files.add(file)
            count += len(spans)
            if len(ids) <= _MOST_FOLLOWED_TRACES:
                ids.update(spans["trace_id"].unique().to_pylist())
        return files, ids, count

    files, ids, count = find()
    if files and not job.options.dry_run:
        with job.lease() as lease:
            if not all(map(job.handle.snapshot.holds, files)):
                files, ids, count = find()
            # Under the lease, so that retention cannot seal the date between these two steps. And
            # first, since only the spans as they are now tell which messages are affected.
            tally.sealed_rows += _scrub_sealed_calls(job, record, day)
            snapshot, followed = job.handle.snapshot, len(ids) <= _MOST_FOLLOWED_TRACES
            # Other spans of a trace inherit its attributes in derived tables, on any date.
            known = sorted(ids) if followed else []
            days = {day, *trace_dates.of_traces(lake, snapshot, known)}
            edit = partial(spans_without, keys=record.attribute_keys)
            change = rows.rewritten(job, lease, snapshot, files, choice, edit, erased_days=days)
            if not followed:
                markers = [*change.version_markers, UNKNOWN_TRACES_ERASED]
                change = replace(change, version_markers=markers)
            after = rows.commit(job, lease, change)
            erasure.stamp_more(job, trace_dates.of_traces(lake, after, known) - days)
    else:
        tally.sealed_rows += _scrub_sealed_calls(job, record, day)
    tally.spans += count
    tally.files += len(files)
    tally.days |= {day} - {NO_DAY} if files else set()


def _scrub_sealed_calls(job: Job, record: Erasure, day: int) -> int:
    """Nothing derives a sealed date again, so its rows are edited. Gives how many there were."""
    calls = replace(job, table_name=GEN_AI_SPANS.name)
    if day not in sealed_days(calls.handle.refresh("maintenance")):
        return 0
    count = 0
    for column, spans in _changed_content(job, record, day).items():
        choice = RowChoice(days=[day], test=partial(_is_among, spans), columns=_SPAN)
        count += rows.erase_rows(calls, choice, partial(_emptied, column)).total()
    for column, borrowing in borrowing_calls(record.attribute_keys).items():
        choice = RowChoice([erasure.window(record.start, record.end), borrowing], [day])
        count += rows.erase_rows(calls, choice, partial(_emptied, column)).total()
    choice = RowChoice(_having(record, ("span", "resource")), [day])
    edit = partial(calls_without, keys=record.attribute_keys)
    return max(count, rows.erase_rows(calls, choice, edit).total())


def _changed_content(job: Job, record: Erasure, day: int) -> dict[str, set[str]]:
    """For each column of messages, the spans in which it is made from the attributes."""
    derivation, changed = DERIVATIONS[GEN_AI_SPANS.name], defaultdict(set)
    assert derivation.content
    choice = RowChoice(_having(record), [day])
    columns = TRACE_SPANS.file_schema.names
    for _, spans in choice.found_in(job.lake.scanner, job.handle.snapshot, columns):
        before = derivation.content.compute(spans)
        after = derivation.content.compute(spans_without(spans, record.attribute_keys))
        for name in CONTENT:
            differs = pc.not_equal(before[name], after[name].fill_null("")).fill_null(False)
            changed[name].update(_span_keys(spans).filter(differs).to_pylist())
        if not _ERROR_KEYS.isdisjoint(record.attribute_keys):
            changed["error_message"].update(_span_keys(spans).to_pylist())
    return {name: spans for name, spans in changed.items() if spans}


def _span_keys(found: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(found[name] for name in _SPAN), "/")


def _is_among(spans: Collection[str], calls: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(_span_keys(calls), pa.array(spans, pa.string()))


def _emptied(column: str, calls: pa.Table) -> pa.Table:
    return with_columns(calls, **{column: pa.nulls(len(calls), pa.string())})


def _report(lake: Lake, tally: _Tally, options: TaskOptions) -> Scrubbing:
    return Scrubbing(
        spans=tally.spans,
        dates=[str(times.from_day_number(day)) for day in sorted(tally.days)],
        files_rewritten=tally.files,
        other_rows={GEN_AI_SPANS.name: tally.sealed_rows} if tally.sealed_rows else {},
        not_reached=unreached.after_scrub(lake),
        dry_run=options.dry_run,
    )
