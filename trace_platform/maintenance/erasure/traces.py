"""Erasing whole traces from every table that has anything of them."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.evaluation.scenarios.records import source_trace
from trace_platform.lake import Lake
from trace_platform.maintenance import erasure, trace_dates
from trace_platform.maintenance.compaction.planner import is_irregular
from trace_platform.maintenance.erasure import derived, records, rows
from trace_platform.maintenance.erasure.derived import StoredTraces
from trace_platform.maintenance.erasure.records import Erasure
from trace_platform.maintenance.erasure.rows import RowChoice
from trace_platform.maintenance.job import Job, TaskOptions
from trace_platform.maintenance.lease import HeldLease, hold
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.storage.delta.files import NO_DAY, DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import OneOf, any_of
from trace_platform.tables.eval_scenarios import EVAL_SCENARIOS
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.scores import SCORES
from trace_platform.tables.trace_dispatch import DISPATCH_ACKS
from trace_platform.tables.trace_spans import TRACE_SPANS

_MOST_ROUNDS = 5
"""Spans of the traces may keep arriving while they are being erased."""


@dataclass
class ErasedTraces:
    """What there was of some traces."""

    ids: set[str] = field(default_factory=set)
    """Of those that had spans, or rows that had outlived their spans."""
    spans: int = 0
    files: int = 0
    days: set[int] = field(default_factory=set)
    other_rows: Counter[str] = field(default_factory=Counter)
    """By table: the rows that could not have been made again from the spans."""

    @property
    def rows(self) -> int:
        return self.spans + self.other_rows.total()

    def add(self, traces: StoredTraces) -> None:
        self.ids.update(traces.ids)
        self.spans += traces.spans
        self.files += len(traces.files)
        self.days |= set(traces.days) - {NO_DAY}


def lease(lake: Lake, options: TaskOptions) -> AbstractContextManager[HeldLease]:
    """Held while traces are erased or scrubbed. Each step also leases the table that it changes."""
    return hold(lake, "erase", TRACE_SPANS.name, patience=options.patience)


def survey(lake: Lake, ids: Sequence[str], options: TaskOptions) -> ErasedTraces:
    """What erasing these traces would take. Nothing is changed."""
    return _erase(Job(lake, "delete", TRACE_SPANS.name, replace(options, dry_run=True)), ids, ())


def erase(lake: Lake, record: Erasure, options: TaskOptions) -> ErasedTraces:
    job = Job(lake, "delete", TRACE_SPANS.name, options)
    with records.recording(lake, record) as learned:
        erased = _erase(job, record.trace_ids, {times.day_number(day) for day in record.dates})
        learned["version"] = record.version or job.handle.snapshot.version
    return erased


def carry_out(lake: Lake, record: Erasure, options: TaskOptions) -> int:
    """Gives the number of spans and other rows that were there."""
    if options.dry_run:
        return survey(lake, record.trace_ids, options).rows
    return erase(lake, record, options).rows


def _erase(job: Job, ids: Sequence[str], earlier_days: Collection[int]) -> ErasedTraces:
    """`earlier_days` are those from which an earlier attempt may have taken spans."""
    erased, ids = ErasedTraces(), sorted(ids)
    stored = _find(job.lake, job.handle.refresh("maintenance"), ids)
    # First, since nothing tells which conversations the traces were in once they are gone.
    _erase_evaluations(job, ids, _conversations(job.lake, stored, ids), erased)
    _erase_sealed_rows(job, ids, erased)
    if job.options.dry_run:
        erased.add(stored)
    else:
        for _ in range(_MOST_ROUNDS):
            if not stored.files or _delete_spans(job, ids, erased):
                break
        hooks_of(job).after_erasure()
        for each in erasure.derived_jobs(job):
            if DERIVATIONS[each.table_name].additive:
                derived.cancel_out(each, {*erased.days, *earlier_days})
        _erase_sealed_rows(job, ids, erased)  # Retention may have sealed a date meanwhile.
    for table in (DISPATCH_ACKS, KEPT_TRACES):
        _erase_rows(job, table.name, RowChoice([OneOf("trace_id", ids)]), erased)
    return erased


def _find(lake: Lake, snapshot: Snapshot, ids: Sequence[str]) -> StoredTraces:
    files, found, days, count = set[DataFile](), set[str](), set[int](), 0
    for plan in trace_dates.plans(lake, snapshot, ids):
        for part in plan.parts:
            one_file = replace(plan, parts=[part])
            for spans in lake.scanner.batches(one_file, ["trace_id", "start_time"]):
                files.add(part.file)
                found.update(spans["trace_id"].unique().to_pylist())
                days |= {part.file.day, *trace_dates.of_rows(spans["start_time"])}
                count += len(spans)
    return StoredTraces(snapshot, sorted(found), list(files), days, count)


def _delete_spans(job: Job, ids: Sequence[str], erased: ErasedTraces) -> bool:
    """One commit takes away the spans that there are. False if more have arrived meanwhile."""
    lake, bases = job.lake, list[Snapshot]()
    with job.lease() as held:
        stored = _find(lake, job.handle.snapshot, ids)
        if not stored.files:
            return True
        choice = RowChoice([OneOf("trace_id", stored.ids)])
        change = rows.rewritten(
            job, held, stored.snapshot, stored.files, choice, erased_days=stored.days
        )

        def note_base(base: Snapshot) -> None:
            if change.require:
                change.require(base)
            bases.append(base)

        after = rows.commit(job, held, replace(change, require=note_base))
        erased.add(stored)
        late = _find(lake, after, ids)
        erasure.stamp_more(job, set(late.days) - {NO_DAY, *stored.days})
    # A rewrite of another tool's file may also add or move spans, which only deriving can follow.
    if not late.files and not any(is_irregular(TRACE_SPANS, file) for file in stored.files):
        for each in erasure.derived_jobs(job):
            derived.subtract(each, replace(stored, snapshot=bases[-1]))
    return not late.files


def _conversations(lake: Lake, stored: StoredTraces, ids: Sequence[str]) -> set[str]:
    if not lake.catalog.handle(SCORES).refresh("maintenance").file_count:
        return set()
    history, column = lake.catalog.handle(GEN_AI_SPANS).refresh("maintenance"), "conversation_id"
    sealed = RowChoice([OneOf("trace_id", ids)], sealed_days(history))
    pieces = [
        *stored.derived_rows(lake, DERIVATIONS[GEN_AI_SPANS.name], [column]),
        *(calls for _, calls in sealed.found_in(lake.scanner, history, [column])),
    ]
    return {each for calls in pieces for each in calls[column].drop_null().to_pylist()}


def _erase_evaluations(
    job: Job, ids: Sequence[str], conversations: Collection[str], erased: ErasedTraces
) -> None:
    scored = [OneOf("trace_id", ids)]
    if conversations:
        scored.append(OneOf("conversation_id", conversations))
    _erase_rows(job, SCORES.name, RowChoice([any_of(scored)]), erased)
    _erase_rows(job, EVAL_SCENARIOS.name, scenarios_of(ids), erased)


def scenarios_of(ids: Collection[str]) -> RowChoice:
    """The scenarios that were made from these traces, or that have a trace's id as their own."""
    wanted = set(ids)

    def is_linked(scenarios: pa.Table) -> pa.Array:
        # Earlier releases left the `trace_id` column empty.
        unlinked = pc.if_else(scenarios["trace_id"].is_null(), scenarios["scenario"], None)
        columns = (scenarios["trace_id"], scenarios["scenario_id"], unlinked)
        linked = [
            trace in wanted or name in wanted or bool(text and source_trace(text) in wanted)
            for trace, name, text in zip(*(each.to_pylist() for each in columns), strict=True)
        ]
        return pa.array(linked, pa.bool_())

    return RowChoice(test=is_linked, columns=["trace_id", "scenario_id", "scenario"])


def _erase_sealed_rows(job: Job, ids: Sequence[str], erased: ErasedTraces) -> None:
    """Nothing derives a sealed date again, and its rows may have outlived their spans."""
    for each in erasure.derived_jobs(job):
        history = each.handle.refresh("maintenance")
        if (days := sealed_days(history)) and not DERIVATIONS[each.table_name].additive:
            choice = RowChoice([OneOf("trace_id", ids)], days)
            for file, found in choice.found_in(job.lake.scanner, history, ["trace_id"]):
                erased.ids.update(found["trace_id"].to_pylist())
                erased.days.add(file.day)
            _erase_rows(job, each.table_name, choice, erased)


def _erase_rows(job: Job, table: str, choice: RowChoice, erased: ErasedTraces) -> None:
    if count := rows.erase_rows(replace(job, table_name=table), choice).total():
        erased.other_rows[table] += count
