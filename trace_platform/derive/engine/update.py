"""Bringing a derived table up to date. Its rows and what they cover go in one commit."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform import times
from trace_platform.derive.engine.derivation import Derivation
from trace_platform.derive.engine.new_spans import NewSpans, newer_files
from trace_platform.derive.engine.revisions import Deriver
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.watermarks import (
    covered_version,
    outdated_days,
    progress,
    stale_days,
)
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.derive.rollups import add_up, negated
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.files import UNVERSIONED, DataFile
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.metadata import upgraded_metadata
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.parquet import writer
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import Between, Committed, OneOf
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY

_SPANS_A_COMMIT = 20_000_000
_BUFFERED_BYTES = 64 * 2**20
_ATTEMPTS = 5


@dataclass
class DeriveReport:
    table: str
    covered_version: int
    """The version of `trace_spans` that the table now reflects."""
    new_files: int = 0
    """Files of spans that had something new."""
    rebuilt_days: list[str] = field(default_factory=list)
    rows_written: int = 0
    commits: int = 0

    @property
    def changed(self) -> bool:
        """Whether there was anything to do, in a dry run too."""
        return bool(self.new_files or self.rebuilt_days)


def is_behind(catalog: Catalog, table_name: str) -> bool:
    """Judged from this process's snapshots, with no request."""
    derived, spans = catalog.snapshot(table_name), catalog.snapshot(TRACE_SPANS)
    by_span = DERIVATIONS[table_name].by_span
    return bool(
        _underived(spans, covered_version(derived))
        or stale_days(spans, derived, by_span=by_span)
        or upgraded_metadata(derived)
    )


def days_behind(catalog: Catalog, table_name: str) -> set[int]:
    """The dates with spans that are not derived yet, or with derived rows that are out of date."""
    derived, spans = catalog.snapshot(table_name), catalog.snapshot(TRACE_SPANS)
    stale = stale_days(spans, derived, by_span=DERIVATIONS[table_name].by_span)
    return stale | {file.day for file in _underived(spans, covered_version(derived))}


def derive(
    catalog: Catalog,
    source: SpanSource,
    table_name: str,
    *,
    days: Collection[int] = (),
    catch_up: bool = True,
    dry_run: bool = False,
    as_of: Snapshot | None = None,
    check: Callable[[], None] = lambda: None,
) -> DeriveReport:
    """Derive what is new, and these days from scratch. `check` may raise to stop between steps.

    A rival run makes this one start again or find nothing to do, so a lease only saves work.
    Without `catch_up`, new spans are left for a later run, unless some date is out of date. Runs
    for different days then do not conflict. With `as_of`, an older snapshot of the spans is
    derived, unless the table is past it.
    """
    handle, report = catalog.handle(table_name), DeriveReport(table_name, -1)
    conflicts, newest = 0, None
    while True:
        derived = handle.refresh("maintenance")
        spans = as_of or catalog.handle(TRACE_SPANS).refresh("maintenance")
        if as_of and covered_version(derived) > as_of.version:
            return report
        newest = spans.version if newest is None else newest
        report.covered_version = covered = covered_version(derived)
        files = [file for file in _underived(spans, covered) if covered < newest]
        stale = stale_days(spans, derived, by_span=DERIVATIONS[table_name].by_span)
        if only_days := not (catch_up or stale or upgraded_metadata(derived)):
            files, newest = [], covered
        rebuilt = stale | (set(days) & {*spans.partitions, *derived.partitions}) - sealed_days(
            derived
        )
        if not (files or rebuilt or (upgraded_metadata(derived) and not dry_run)):
            return report
        postponed = set() if dry_run else _postponed(outdated_days(spans, derived), spans)
        rebuilt -= postponed
        until = spans.version if dry_run else _step(files, spans.version)
        until = covered if only_days else until
        if not dry_run:
            run = _Run(
                catalog, source, DERIVATIONS[table_name], derived, spans, until, rebuilt, check
            )
            try:
                report.rows_written += run.commit()
            except CommitConflictError:
                if (conflicts := conflicts + 1) >= _ATTEMPTS:
                    raise
                continue
            report.covered_version, report.commits, days = until, report.commits + 1, ()
        report.new_files += sum(file.version <= until for file in files)
        dates = (str(times.from_day_number(day)) for day in rebuilt)
        report.rebuilt_days = sorted({*report.rebuilt_days, *dates})
        if until >= newest and not postponed:
            return report


def _underived(spans: Snapshot, covered: int) -> list[DataFile]:
    """Another tool's files wait until compaction has given their rows a version."""
    return [file for file in newer_files(spans, covered) if file.version != UNVERSIONED]


def _postponed(outdated: set[int], spans: Snapshot) -> set[int]:
    """After an upgrade, history is derived again in several commits, the newest dates first."""
    rows = 0
    for day in sorted(outdated, reverse=True):
        rows += sum(file.rows or 0 for file in spans.partitions[day].files.values())
        if rows >= _SPANS_A_COMMIT:
            return {earlier for earlier in outdated if earlier < day}
    return set()


def _step(files: list[DataFile], newest: int) -> int:
    """A long backlog is taken in several commits, so that a failure loses little."""
    rows = 0
    for file in sorted(files, key=lambda file: file.version):
        if (rows := rows + (file.rows or 0)) >= _SPANS_A_COMMIT:
            return file.version
    return newest


@dataclass
class _Run:
    catalog: Catalog
    source: SpanSource
    derivation: Derivation
    derived: Snapshot
    spans: Snapshot
    until: int
    rebuilt: set[int]
    check: Callable[[], None]
    _staged: list[writer.StagedFile] = field(default_factory=list)
    _removed: list[DataFile] = field(default_factory=list)
    _outdated: dict[int, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))
    """By day, the trace ids and times of the rows that are being replaced."""

    def commit(self) -> int:
        table, covered = self.derivation.table, covered_version(self.derived)
        for rows in self._buffered(self._rows(covered)):
            self._staged += writer.write(self.catalog.store, table, rows)

        def require(base: Snapshot) -> None:
            rebuilt_now = (base.partitions.get(day) for day in self.rebuilt)
            unplanned = any(
                not self.derived.holds(f) for p in rebuilt_now if p for f in p.files.values()
            )
            resealed = sealed_days(base) != sealed_days(self.derived)
            if covered_version(base) != covered or unplanned or resealed:
                raise CommitConflictError(f"Another run has derived {table.name} meanwhile.")

        self._carry_on()
        still_outdated = outdated_days(self.spans, self.derived) - self.rebuilt
        change = CommitRequest(
            operation="DERIVE",
            add=self._staged,
            remove=self._removed,
            transactions=progress(self.derived, self.until, still_outdated),
            metadata=upgraded_metadata(self.derived),
            require=require,
        )
        self.catalog.handle(table).commit(change)
        return sum(file.rows for file in self._staged)

    def _carry_on(self) -> None:
        self.check()
        self._staged = writer.renewed(self.catalog.store, self.derivation.table, self._staged)

    def _rows(self, covered: int) -> Iterator[pa.Table]:
        derivation, settings = self.derivation, self.source.settings
        for day in sorted(self.rebuilt):
            if partition := self.derived.partitions.get(day):
                self._removed += partition.files.values()
            start, end = day * DAY, (day + 1) * DAY
            that_day = NewSpans(self.source, self.spans, Committed(-1, self.until), start, end)
            yield from Deriver(self.source, derivation).rows(that_day)

        changes = NewSpans(self.source, self.spans, Committed(covered, self.until))
        if derivation.by_span:
            for spans in changes.new_spans(derivation.columns):
                yield self._elsewhere(derivation.rows(spans, settings))
            return
        deriver = Deriver(self.source, derivation, self.derived, trust_stored=not self.rebuilt)
        for revision in deriver.revisions(changes):
            yield from map(self._elsewhere, revision.rows)
            if len(old := self._elsewhere(revision.outdated())):
                if derivation.additive:
                    yield negated(old)
                else:
                    self._note_outdated(old)
        yield from self._survivors()

    def _days(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.divide(rows[self.derivation.table.time_column].cast(pa.int64()), DAY)

    def _elsewhere(self, rows: pa.Table) -> pa.Table:
        """Leaves out the days that are rebuilt, which have their rows already, and sealed ones."""
        if not (settled := self.rebuilt | sealed_days(self.derived)):
            return rows
        return rows.filter(pc.invert(pc.is_in(self._days(rows), pa.array(settled))))

    def _note_outdated(self, old: pa.Table) -> None:
        old = old.select(["trace_id", self.derivation.table.time_column])
        for day in (days := self._days(old)).unique().to_pylist():
            self._outdated[day].append(old.filter(pc.equal(days, day)))

    def _survivors(self) -> Iterator[pa.Table]:
        """Takes out the files that hold outdated rows, and gives their other rows."""
        reader, table = self.source.scanner, self.derivation.table
        for pieces in self._outdated.values():
            old = pa.concat_tables(pieces)
            first, last = (t.as_py() for t in pc.min_max(old[1].cast(pa.int64())).values())
            ids = OneOf("trace_id", old["trace_id"].to_pylist())
            plan = reader.plan(self.derived, Between(table.time_column, first, last + 1), ids)
            for part in plan.parts:
                if len(reader.read(replace(plan, parts=[part]), ["trace_id"])):
                    self._removed.append(part.file)
                    yield from self._others(part.file, ids)

    def _others(self, file: DataFile, ids: OneOf) -> Iterator[pa.Table]:
        """A file's rows of other traces. Row groups that have none are not decoded."""
        reader = self.source.scanner
        plan = reader.plan(self.derived, among=[file])
        [part] = plan.parts
        traces = reader.read(plan, ["trace_id"])
        groups = np.repeat(part.groups, [part.footer.rows[group] for group in part.groups])
        if needed := np.unique(groups[~matches(traces, ids).to_numpy()]).tolist():
            for rows in reader.batches(replace(plan, parts=[replace(part, groups=needed)])):
                yield rows.filter(pc.invert(matches(rows, ids)))

    def _buffered(self, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
        held: list[pa.Table] = []
        for piece in pieces:
            self._carry_on()
            held.append(piece.cast(self.derivation.table.file_schema))
            if sum(rows.get_total_buffer_size() for rows in held) > _BUFFERED_BYTES:
                yield self._merged(held)
                held = []
        if held:
            yield self._merged(held)

    def _merged(self, pieces: list[pa.Table]) -> pa.Table:
        rows = pa.concat_tables(pieces)
        return add_up(self.derivation.table, rows) if self.derivation.additive else rows
