"""Choosing whole traces to erase, by id or by attribute, and reporting what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from trace_platform import times
from trace_platform.datasets.registry import open_readable
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.errors import InvalidInputError, PlatformError
from trace_platform.lake import Lake
from trace_platform.maintenance import erasure
from trace_platform.maintenance.erasure import records, traces, unreached
from trace_platform.maintenance.erasure.attributes import borrowing_calls
from trace_platform.maintenance.erasure.rows import RowChoice
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.tasks import erase
from trace_platform.query.context import QueryContext
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.scan.expressions import Attribute, Compare, all_of, any_of
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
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
    other_rows: dict[str, int]
    """By table: scores, scenarios and the other rows that are not derived from spans."""
    not_reached: list[str]
    """A sentence for each place where copies may remain."""
    dry_run: bool
    record: str | None = None
    """The key in the lake of the note that says what was erased."""
    bytes_gone_after: datetime | None = None
    """The first vacuum after this deletes the old files, unless a reader still pins them."""


@workload("maintenance")
def delete_traces(lake: Lake, selection: TracesToDelete, options: TaskOptions) -> Deletion:
    """One commit takes the spans away, and every table that has anything of them follows."""
    if bool(selection.trace_ids) == bool(selection.attributes):
        raise InvalidInputError("Give either trace ids or attributes to delete by.")
    if selection.trace_ids and (selection.start or selection.end):
        raise InvalidInputError("A start or an end goes only with attributes.")
    job, record = Job(lake, "delete", TRACE_SPANS.name, options), None
    job.handle.refresh("maintenance").require_writable(removing_rows=True)
    with lake.catalog.reading():
        ids = _selected(job, selection)
        erased = traces.survey(lake, ids, options) if ids else traces.ErasedTraces()
        if erased.rows and not options.dry_run:
            record = records.new_record(
                lake,
                "traces",
                attribute_keys=[key for key, _ in selection.attributes],
                trace_ids=ids,
                dates=[times.from_day_number(day) for day in sorted(erased.days)],
                spans=erased.spans,
            )
            with traces.lease(lake, options):
                erased = traces.erase(lake, record, options)
        earlier = _finish_earlier_erasures(job)
        open_readable(lake.datasets)
        values = [value for _, value in selection.attributes]
        return Deletion(
            traces=len(erased.ids),
            spans=erased.spans,
            dates=[str(times.from_day_number(day)) for day in sorted(erased.days)],
            files_rewritten=erased.files,
            other_rows=dict(erased.other_rows),
            not_reached=[*earlier, *unreached.after_delete(lake, ids, values, erased.days)],
            dry_run=options.dry_run,
            record=record.key if record else None,
            bytes_gone_after=records.bytes_gone_after(lake) if record else None,
        )


def _finish_earlier_erasures(job: Job) -> list[str]:
    """Run again after a kill, a delete may find no spans, and must still finish its work."""
    try:
        holder = erase.finish_all(job).holder
    except PlatformError as error:
        return [f"What an earlier erasure left, since it cannot be finished: {error}"]
    return [f"What an earlier erasure left, since it is leased for {holder}."] if holder else []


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
    window = erasure.window(selection.start, selection.end)
    # As in Jaeger's API, the value is the attribute's text, or that of an array's element.
    attribute = Attribute(key, "text", value)
    lake, ids = job.lake, set[str]()
    reader = QueryContext(lake.catalog, lake.spans).spans
    wanted = all_of([window, attribute])
    for spans in reader.matching(wanted, ["trace_id"], distinct=False, canaries=True):
        ids.update(spans["trace_id"].to_pylist())
    # On a sealed date, LLM calls and their attributes outlive the spans.
    history = lake.catalog.handle(GEN_AI_SPANS).refresh("maintenance")
    of_calls = replace(attribute, scopes=("span", "resource"))
    borrowed = (
        all_of([Compare(column, "=", value), borrowing])
        for column, borrowing in borrowing_calls([key]).items()
    )
    sealed = RowChoice([window, any_of([of_calls, *borrowed])], sealed_days(history))
    for _, calls in sealed.found_in(lake.scanner, history, ["trace_id"]):
        ids.update(calls["trace_id"].to_pylist())
    return ids
