"""Finding the traces on expired dates that something still wants."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.watermarks import covered_version
from trace_platform.errors import ConflictError, InvalidInputError
from trace_platform.maintenance import trace_dates
from trace_platform.maintenance.job import Job
from trace_platform.maintenance.retention.kept_traces import kept_traces
from trace_platform.maintenance.retention_periods import first_day_within
from trace_platform.query.traceql.evaluation.batch import Projection, SpanBatch
from trace_platform.query.traceql.evaluation.span_sets import kept_spans, structure_columns
from trace_platform.query.traceql.language.parser import parse
from trace_platform.query.traceql.language.syntax import Stage, fields_of
from trace_platform.query.traceql.pushdown import is_exact, requirements
from trace_platform.settings import Settings
from trace_platform.settings.maintenance import KeepRule
from trace_platform.spans.reader import SpanReader
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.expressions import Between, OneOf
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES
from trace_platform.times import DAY, END_OF_TIME

BY_ID, ACROSS_MIDNIGHT = "kept by id", "goes on into a date that has not expired"
_TRACES_AT_ONCE = 5_000


class WantedMeanwhileError(ConflictError):
    """Stops a commit of retention, since someone has just asked for a trace that it would drop."""


def require_valid_rules(settings: Settings) -> None:
    for number, rule in enumerate(settings.keep, 1):
        try:
            if rule.query is not None:
                _stage(rule.query)
        except InvalidInputError as error:
            raise InvalidInputError(
                f"Rule {number} of TRACE_PLATFORM_KEEP is not valid, so retention deletes nothing. "
                f"{error}"
            ) from None


class WantedTraces:
    """Says which traces of the expired span files must stay, and for which reasons.

    A trace's age is that of its last span. So a trace with a span outside these files always
    stays, and a rule need only judge the traces that lie wholly within them.
    """

    def __init__(self, job: Job, spans: Snapshot, expired: Sequence[DataFile]) -> None:
        self._job, self._lake, self._spans, self._expired = job, job.lake, spans, expired
        index = job.lake.catalog.handles.get(ATTRIBUTE_INDEX.name)
        self._reader = SpanReader(
            job.lake.spans, spans, index.refresh("maintenance") if index else None
        )
        self._versions_read: dict[str, int] = {}

    def by_reason(self) -> dict[str, pa.Array]:
        """Trace ids. They may repeat between reasons, and need not be in the expired files."""
        wanted = {}
        for number, rule in enumerate(self._lake.settings.keep, 1):
            name = f"rule {number}, {rule.query or f'in {rule.referred_to_by}'}"
            self._job.tell(f"finding the traces of {name}")
            if rule.query is not None:
                wanted[name] = self._young(self._matching(_stage(rule.query)), rule)
            elif rule.referred_to_by:
                wanted[name] = self._young(self._named_in(rule.referred_to_by), rule)
        return wanted | {BY_ID: self._named_in(KEPT_TRACES.name), ACROSS_MIDNIGHT: self._going_on()}

    def require_none_newly_wanted(self, wanted: pa.Array) -> None:
        """Raise if another expired trace has been kept or referred to since `by_reason`."""
        rules = [(rule.referred_to_by, rule) for rule in self._lake.settings.keep]
        changed = {name for name, read in self._versions_read.items() if self._version(name) > read}
        for name, rule in [*rules, (KEPT_TRACES.name, None)]:
            if name is not None and name in changed:
                named = self._named_in(name)
                others = named.filter(pc.invert(pc.is_in(named, wanted)))
                if len(self._stored(others, self._files_within(rule))):
                    raise WantedMeanwhileError(
                        f"An expired trace was named in {name} while retention ran. Run it again."
                    )

    def _matching(self, stage: Stage) -> pa.Array:
        passing = self._reader.matching(
            requirements(stage).result, ["trace_id"], distinct=False, among=self._expired
        )
        candidates = distinct_ids(passing)
        return candidates if is_exact(stage) else distinct_ids(self._judged(stage, candidates))

    def _judged(self, stage: Stage, candidates: pa.Array) -> Iterator[pa.Table]:
        needed = Projection.of(fields_of(stage), *structure_columns(stage), "trace_id")
        candidates = candidates.sort()  # As span files are, so that each part reads little.
        for start in range(0, len(candidates), _TRACES_AT_ONCE):
            some = OneOf("trace_id", candidates[start : start + _TRACES_AT_ONCE].to_pylist())
            batches = self._reader.matching(
                some, needed.columns, needed.attributes, among=self._expired
            )
            spans = pa.concat_tables(batches).combine_chunks()
            yield spans.select(["trace_id"]).filter(kept_spans(stage, SpanBatch(spans)))

    def _version(self, table_name: str) -> int:
        return self._lake.catalog.handle(table_name).refresh("maintenance").version

    def _named_in(self, table_name: str) -> pa.Array:
        lake = self._lake
        if table_name not in lake.catalog.handles:
            return union([])  # The gate looks at a lake before this release has made its tables.
        self._versions_read[table_name] = self._version(table_name)
        if table_name == KEPT_TRACES.name:
            return distinct_ids([kept_traces(lake)])
        plan = lake.scanner.plan(lake.catalog.handle(table_name).snapshot)
        return distinct_ids(lake.scanner.batches(plan, ["trace_id"]))

    def _young(self, ids: pa.Array, rule: KeepRule) -> pa.Array:
        """Those of the traces that have a span within the rule's period."""
        return ids if rule.period is None else self._stored(ids, self._files_within(rule))

    def _files_within(self, rule: KeepRule | None) -> Sequence[DataFile]:
        if rule is None or rule.period is None:
            return self._expired
        first = first_day_within(self._job, rule.period)
        return [file for file in self._expired if file.day >= first]

    def _stored(self, ids: pa.Array, files: Sequence[DataFile]) -> pa.Array:
        """Those of the traces that have a span in these files."""
        if not len(ids):
            return ids
        scanner = self._lake.scanner
        plan = scanner.plan(self._spans, OneOf("trace_id", ids.to_pylist()), among=files)
        return distinct_ids(scanner.batches(plan, ["trace_id"]))

    def _going_on(self) -> pa.Array:
        """The traces that have a span on a later date. One dated in the future does not count."""
        lake, spans = self._lake, self._spans
        last = max(file.day for file in self._expired)
        edge, tomorrow = (last + 1) * DAY, self._job.now // DAY + 1
        summaries = lake.catalog.handle(TRACE_SUMMARIES).refresh("maintenance")
        straddle = (
            Between("start_time", -times.END_OF_TIME, edge),
            Between("last_start_time", edge, END_OF_TIME),
        )
        suspects = trace_dates.trace_ids(lake, lake.scanner.plan(summaries, *straddle))
        suspects |= trace_dates.traces_since(lake, spans, covered_version(summaries))
        # A summary's times leave out the spans that were sent without one.
        timeless = [file for file in self._expired if file.day == 0]
        suspects |= trace_dates.trace_ids(lake, lake.scanner.plan(spans, among=timeless))
        later = {day: part for day, part in spans.partitions.items() if last < day <= tomorrow}
        plans = trace_dates.plans(lake, replace(spans, partitions=later), sorted(suspects))
        return distinct_ids(
            rows for plan in plans for rows in lake.scanner.batches(plan, ["trace_id"])
        )


def distinct_ids(batches: Iterable[pa.Table]) -> pa.Array:
    return union([pc.unique(rows["trace_id"]).cast(pa.string()) for rows in batches])


def union(ids: Collection[pa.Array]) -> pa.Array:
    return pc.unique(pa.chunked_array(ids, pa.string())).drop_null()


def _stage(query: str) -> Stage:
    body = parse(query).body
    if not isinstance(body, Stage):
        raise InvalidInputError("Its query gives time series, and must choose traces.")
    fields_of(body)
    return body
