"""Bringing derived tables up to date, from one reading of the spans that they lack."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from trace_platform import times
from trace_platform.derive.engine.new_spans import NewSpans, newer_files
from trace_platform.derive.engine.revisions import Deriver, Revision, revise_together
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.derive.engine.table_update import TableUpdate
from trace_platform.derive.engine.watermarks import covered_version, outdated_days, stale_days
from trace_platform.derive.registry import DERIVATIONS
from trace_platform.errors import ConflictError
from trace_platform.spans.source import SpanSource
from trace_platform.storage.delta.catalog import Catalog
from trace_platform.storage.delta.files import UNVERSIONED, DataFile
from trace_platform.storage.delta.handle import CommitConflictError
from trace_platform.storage.delta.metadata import upgraded_metadata
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Committed
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.times import DAY

_SPANS_A_COMMIT = 20_000_000
_ATTEMPTS = 5


@dataclass
class DeriveReport:
    """Says what a derive run did to one table."""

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
    run = _TableRun(table_name, days, catch_up, dry_run)
    [report] = _derive(catalog, source, [run], as_of, check)
    return report


def derive_together(
    catalog: Catalog,
    source: SpanSource,
    table_names: Sequence[str],
    *,
    days: Collection[int] = (),
    check: Callable[[], None] = lambda: None,
) -> Iterator[DeriveReport]:
    """As `derive` for each table, but tables that lack the same spans share one reading of them.

    Each table has its own commits, and its report comes as soon as it is done.
    """
    return _derive(catalog, source, [_TableRun(name, days) for name in table_names], None, check)


@dataclass(frozen=True)
class _Step:
    """What one commit to a table is to cover."""

    until: int
    rebuilt: set[int]
    new_files: int
    is_last: bool


class _TableRun:
    """Divides one table's work into steps, and keeps its report."""

    def __init__(
        self, name: str, days: Collection[int], catch_up: bool = True, dry_run: bool = False
    ) -> None:
        self.derivation, self.report = DERIVATIONS[name], DeriveReport(name, -1)
        self.dry_run, self.conflicts = dry_run, 0
        self._days, self._catch_up = days, catch_up
        self._newest: int | None = None
        """Spans that arrive during the run need not be waited for."""

    def next_step(self, derived: Snapshot, spans: Snapshot) -> _Step | None:
        self._newest = spans.version if self._newest is None else self._newest
        self.report.covered_version = covered = covered_version(derived)
        files = _underived(spans, covered) if covered < self._newest else []
        stale = stale_days(spans, derived, by_span=self.derivation.by_span)
        if only_days := not (self._catch_up or stale or upgraded_metadata(derived)):
            files, self._newest = [], covered
        asked = set(self._days) & {*spans.partitions, *derived.partitions}
        rebuilt = stale | (asked - sealed_days(derived))
        if not (files or rebuilt or (upgraded_metadata(derived) and not self.dry_run)):
            return None
        postponed = set() if self.dry_run else _postponed(outdated_days(spans, derived), spans)
        until = spans.version if self.dry_run else _end_of_step(files, spans.version)
        until = covered if only_days else until
        new_files = sum(file.version <= until for file in files)
        return _Step(until, rebuilt - postponed, new_files, until >= self._newest and not postponed)

    def commit(self, step: _Step, update: TableUpdate) -> bool:
        """Whether the table is now done. After a conflict, the step is planned again."""
        report = self.report
        if not self.dry_run:
            try:
                report.rows_written += update.commit()
            except CommitConflictError:
                self.conflicts += 1
                if self.conflicts >= _ATTEMPTS:
                    raise
                return False
            report.covered_version, report.commits, self._days = step.until, report.commits + 1, ()
        report.new_files += step.new_files
        dates = (str(times.from_day_number(day)) for day in step.rebuilt)
        report.rebuilt_days = sorted({*report.rebuilt_days, *dates})
        return step.is_last


def _derive(
    catalog: Catalog,
    source: SpanSource,
    runs: Sequence[_TableRun],
    as_of: Snapshot | None,
    check: Callable[[], None],
) -> Iterator[DeriveReport]:
    while runs:
        stored = [catalog.handle(run.derivation.table).refresh("maintenance") for run in runs]
        spans = as_of or catalog.handle(TRACE_SPANS).refresh("maintenance")
        planned: dict[_TableRun, tuple[_Step, TableUpdate]] = {}
        for run, derived in zip(runs, stored, strict=True):
            is_past = as_of and covered_version(derived) > as_of.version
            if is_past or not (step := run.next_step(derived, spans)):
                yield run.report
                continue
            update = TableUpdate(
                catalog, source, run.derivation, derived, spans, step.until, step.rebuilt, check
            )
            planned[run] = step, update
        _fill(source, spans, [update for run, (_, update) in planned.items() if not run.dry_run])
        runs = []
        for run, (step, update) in planned.items():
            if run.commit(step, update):
                yield run.report
            else:
                runs.append(run)


def _fill(source: SpanSource, spans: Snapshot, updates: Sequence[TableUpdate]) -> None:
    """Give each update its rows: those of its rebuilt days, and then those of its new spans."""
    by_day: dict[tuple[int, int], list[TableUpdate]] = defaultdict(list)
    by_versions: dict[Committed, list[TableUpdate]] = defaultdict(list)
    for update in updates:
        for day in update.rebuilt:
            by_day[day, update.until].append(update)
        by_versions[Committed(covered_version(update.derived), update.until)].append(update)

    def carry_on() -> None:
        for update in updates:
            update.carry_on()

    for (day, until), some in sorted(by_day.items()):
        that_day = NewSpans(source, spans, Committed(-1, until), day * DAY, (day + 1) * DAY)
        derivers = [Deriver(source, update.derivation) for update in some]
        for at, revision in _revisions(derivers, that_day):
            window = Between(some[at].derivation.table.time_column, that_day.start, that_day.end)
            some[at].add(filtered(rows, [window]) for rows in revision.rows)
            del revision  # It holds its spans, which must not outlast the next reading.
            carry_on()

    for versions, some in by_versions.items():
        derivers = [
            Deriver(source, update.derivation, update.derived, trust_stored=not update.rebuilt)
            for update in some
        ]
        for at, revision in _revisions(derivers, NewSpans(source, spans, versions)):
            some[at].revise(revision)
            del revision
            carry_on()


def _revisions(derivers: Sequence[Deriver], changes: NewSpans) -> Iterator[tuple[int, Revision]]:
    """Each with the number of its deriver.

    A table that counts single spans takes them from the traces that the others read, if it can.
    """
    by_span = [each.derivation.by_span for each in derivers]
    if any(by_span) and not all(by_span) and changes.are_within_bounds():
        yield from revise_together(dict(enumerate(derivers)), changes)
        if not changes.are_within_bounds():
            raise ConflictError("The trace time index dropped these spans' times meanwhile.")
        return
    if by_trace := {at: each for at, each in enumerate(derivers) if not by_span[at]}:
        yield from revise_together(by_trace, changes)
    for at, deriver in enumerate(derivers):
        if by_span[at]:
            yield from ((at, Revision.adding(rows)) for rows in deriver.rows(changes))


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


def _end_of_step(files: list[DataFile], newest: int) -> int:
    """A long backlog is taken in several commits, so that a failure loses little."""
    rows = 0
    for file in sorted(files, key=lambda file: file.version):
        if (rows := rows + (file.rows or 0)) >= _SPANS_A_COMMIT:
            return file.version
    return newest
