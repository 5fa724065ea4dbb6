"""Asking the attribute index. Every key and every span file of a question share one round trip."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.spans.attribute_index.file_index import UNDECIDED, FileIndex
from trace_platform.spans.attribute_index.runs import Run, runs_of, span_file_id
from trace_platform.storage.delta.damage import DamagedFileError
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.scan.attributes import equal_texts, passing_values
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import (
    Attribute,
    AttributeColumn,
    Between,
    Compare,
    Expression,
    OneOf,
    all_of,
    any_of,
)
from trace_platform.storage.scan.plan import ScanPlan
from trace_platform.storage.scan.scanner import Scanner, gather
from trace_platform.storage.store import MissingObjectError
from trace_platform.tables.attribute_arrays import NESTED_LETTERS
from trace_platform.tables.attribute_index import (
    ATTRIBUTE_INDEX,
    GROUPED_SCOPES,
    LONGEST_VALUE,
    Section,
)
from trace_platform.tables.attribute_scopes import SCOPES, AttributeScope
from trace_platform.tables.attribute_values import DOUBLE, INTEGER

_log = logging.getLogger(__name__)
T = TypeVar("T")

START_SECOND = "start_second"
"""Among a lookup's columns, it asks for `FileIndex.start_seconds`."""

_CHEAP_BYTES = 4 * 2**20
"""Decoded. Reading this much in vain costs less than a second round trip."""
_READ = [name for name in ATTRIBUTE_INDEX.file_schema.names if name != ATTRIBUTE_INDEX.time_column]
_NO_ENTRIES = ATTRIBUTE_INDEX.file_schema.empty_table().select(_READ)


class AttributeIndex:
    """Answers questions about attributes without reading spans, for the span files it covers."""

    def __init__(self, scanner: Scanner, snapshot: Snapshot | None) -> None:
        """Without a snapshot, as in a lake that has no index yet, it covers nothing."""
        self._scanner = scanner
        self._snapshot = snapshot or Snapshot.before_creation(ATTRIBUTE_INDEX)
        self._runs: dict[int, dict[int, Run]] = {}

    def covers(self, file: DataFile) -> bool:
        """This reads nothing."""
        return span_file_id(file) in self._runs_by_span_file(file.day)

    def where_readable(
        self, files: Sequence[DataFile], ask: Callable[[Sequence[DataFile]], T]
    ) -> list[T]:
        """The answers of `ask` for covered files: one answer, unless an index file is unreadable.

        The span files of a run with a lost or damaged file are left out, and no longer covered.
        """
        try:
            return [ask(files)] if files else []
        except (DamagedFileError, MissingObjectError) as error:
            runs = self._runs_of(files)
            if len(runs) == 1:
                _log.warning("Scanning spans, since their index cannot be read: %s", error)
                for each in runs[0].span_files:
                    del self._runs[files[0].day][each]
                return []
        first = {each for run in runs[: len(runs) // 2] for each in run.span_files}
        return [
            *self.where_readable([file for file in files if span_file_id(file) in first], ask),
            *self.where_readable([file for file in files if span_file_id(file) not in first], ask),
        ]

    def lookup(
        self,
        files: Sequence[DataFile],
        tests: Sequence[Attribute] = (),
        attributes: Sequence[AttributeColumn] = (),
        columns: Sequence[str] = (),
    ) -> dict[DataFile, FileIndex]:
        """For covered files: the rows that pass each test, and some attributes and columns.

        `columns` are of `INDEXED_COLUMNS`, or `START_SECOND`. A second round trip follows only
        for a value that turns out to be a resource's, or frequent in a key of very many spans.
        """
        found = _Found(tests, _for_columns(attributes, columns))
        whole = needs = {test: _for_test(test, Section.FREQUENT_VALUES) for test in tests}
        plan = self._plan(files, any_of([*whole.values(), *found.kept]))
        if plan.decoded_size() > _CHEAP_BYTES:
            lean = {test: _for_test(test, Section.LONG_VALUES) for test in tests}
            smaller = self._plan(files, any_of([*lean.values(), *found.kept]))
            if plan.decoded_size() - smaller.decoded_size() > _CHEAP_BYTES:
                plan, needs = smaller, lean
        found.add(self._batches(plan), needs)

        rest = {
            test: all_of([whole[test], _FREQUENT, OneOf("value", values)])
            for test in tests
            if needs[test] != whole[test] and (values := found.frequent_values(test))
        }
        ungrouped = found.files_that_lack_groups()
        found.kept = [all_of([_GROUPS, OneOf("span_file", ungrouped)])] if ungrouped else []
        if rest or ungrouped:
            found.add(self._batches(self._plan(files, any_of([*rest.values(), *found.kept]))), rest)
        return found.by_file(files, has_columns=bool(attributes or columns))

    def values(
        self, files: Sequence[DataFile], key: str, scopes: Sequence[AttributeScope] = SCOPES
    ) -> pa.Table:
        """A key's `scope`, `value` and `type` in covered files, with the `count` of spans.

        A null value stands for those that were too long to index.
        """
        wanted = all_of(
            [_entries(key, Section.VALUES, Section.LONG_VALUES), OneOf("scope", scopes)]
        )
        counts = self._counts(self._plan(files, wanted), ["scope", "value", "type", "section"])
        is_long = pc.equal(counts["section"], int(Section.LONG_VALUES))
        values = pc.if_else(is_long, None, counts["value"])
        return counts.set_column(1, "value", values).drop_columns("section")

    def keys(self, files: Sequence[DataFile]) -> pa.Table:
        """Each `scope` and `key` in covered files, with the `count` of its values in spans."""
        counts = self._counts(self._plan(files, _entries("", Section.KEYS)), ["scope", "value"])
        return counts.rename_columns(["scope", "key", "count"])

    def _counts(self, plan: ScanPlan, by: list[str]) -> pa.Table:
        columns = [*by, "spans"]
        pieces = self._scanner.batches(plan, columns) if plan.parts else ()
        entries = gather(pieces, _NO_ENTRIES.select(columns).schema)
        sums = entries.group_by(by).aggregate([("spans", "sum")])
        return sums.select([*by, "spans_sum"]).rename_columns([*by, "count"])

    def _runs_by_span_file(self, day: int) -> dict[int, Run]:
        if day not in self._runs:
            runs = runs_of(self._snapshot, day)
            self._runs[day] = {each: run for run in runs for each in run.span_files}
        return self._runs[day]

    def _runs_of(self, files: Sequence[DataFile]) -> list[Run]:
        return [*dict.fromkeys(self._runs_by_span_file(f.day)[span_file_id(f)] for f in files)]

    def _plan(self, files: Sequence[DataFile], wanted: Expression) -> ScanPlan:
        """The log's statistics pick the index files, so only their footers are needed."""
        runs, filters = self._runs_of(files), [wanted]
        if sum(len(run.span_files) for run in runs) > len(set(files)):
            filters.append(OneOf("span_file", map(span_file_id, files)))
        among = [file for run in runs for file in run.files]
        return self._scanner.plan(self._snapshot, *filters, among=among)

    def _batches(self, plan: ScanPlan) -> Iterator[pa.Table]:
        return self._scanner.batches(plan, _READ) if plan.parts else iter(())


class _Found:
    """Collects a lookup's entries as they arrive, and keeps only those that it will need."""

    def __init__(self, tests: Sequence[Attribute], kept: list[Expression]) -> None:
        self.kept = kept
        """Selects the entries that are kept as they are."""
        self._has_groups = _GROUPS in kept
        self._tested: dict[Attribute, list[pa.Table]] = {test: [] for test in tests}
        self._entries = [_NO_ENTRIES]
        self._held_bytes = 0

    def add(self, batches: Iterable[pa.Table], needs: Mapping[Attribute, Expression]) -> None:
        for entries in batches:
            # The scan has already applied a filter that stands alone.
            alone = len(needs) + min(len(self.kept), 1) == 1
            for test, need in needs.items():
                own = entries if alone else filtered(entries, [need])
                self._hold(self._tested[test], _passing(own, test))
            if self.kept:
                self._hold(self._entries, filtered(entries, [] if alone else [any_of(self.kept)]))

    def frequent_values(self, test: Attribute) -> list[str]:
        """The values that pass, and whose numbers are in a section of their own."""
        frequent = (each["value"].filter(each["numbers"].is_null()) for each in self._tested[test])
        return [value for some in frequent for value in some.unique().to_pylist()]

    def files_that_lack_groups(self) -> set[int]:
        files: set[int] = set()
        for pieces in () if self._has_groups else [*self._tested.values(), self._entries]:
            for entries in pieces:
                grouped = pc.is_in(entries["scope"], pa.array(GROUPED_SCOPES))
                files.update(entries["span_file"].filter(grouped).unique().to_pylist())
        return files

    def by_file(self, files: Sequence[DataFile], *, has_columns: bool) -> dict[DataFile, FileIndex]:
        tested: dict[int, dict[Attribute, pa.Table]] = defaultdict(dict)
        for test, pieces in self._tested.items():
            for file_id, entries in _split_by_file(pieces).items():
                tested[file_id][test] = entries
        kept, default = _split_by_file(self._entries), _NO_ENTRIES if has_columns else None
        return {
            file: FileIndex(file, tested[span_file_id(file)], kept.get(span_file_id(file), default))
            for file in files
        }

    def _hold(self, pieces: list[pa.Table], entries: pa.Table) -> None:
        if len(entries):
            pieces.append(entries)
            self._held_bytes += entries.get_total_buffer_size()
            if budget := current_budget():
                budget.hold(self._held_bytes)


def _entries(key: str, first: Section, last: Section | None = None) -> Expression:
    return all_of([Compare("key", "=", key), Between("section", int(first), (last or first) + 1)])


_GROUPS = _entries("", Section.GROUPS)
_FREQUENT = Compare("section", "=", int(Section.FREQUENT_VALUES))


def _for_columns(attributes: Sequence[AttributeColumn], columns: Sequence[str]) -> list[Expression]:
    wanted = [
        all_of(
            [
                _entries(each.key, Section.VALUES, Section.FREQUENT_VALUES),
                OneOf("scope", each.scopes),
            ]
        )
        for each in attributes
    ]
    named = [name for name in columns if name != START_SECOND]
    wanted += [_entries(name, Section.COLUMNS) for name in named]
    if START_SECOND in columns:
        wanted.append(_entries("", Section.START_SECONDS))
    if named or any(set(each.scopes) <= set(GROUPED_SCOPES) for each in attributes):
        wanted.append(_GROUPS)
    return wanted


def _for_test(test: Attribute, last: Section) -> Expression:
    """The entries that can pass. An equality reads only the row groups that hold its value."""
    scopes = OneOf("scope", test.scopes)
    if (texts := equal_texts(test)) is None:
        return all_of([_entries(test.key, Section.VALUES, last), scopes])
    by_value = OneOf("section", [int(Section.VALUES), int(Section.FREQUENT_VALUES)])
    equal = all_of([by_value, OneOf("value", [*texts, str(test.value)])])
    others = Between("section", int(Section.IRREGULAR_VALUES), Section.LONG_VALUES + 1)
    return all_of([Compare("key", "=", test.key), any_of([equal, others]), scopes])


def _passing(entries: pa.Table, test: Attribute) -> pa.Table:
    """The entries that pass, and those that only their spans can decide."""
    if not len(entries):
        return entries
    letters = np.frombuffer(entries["type"].cast(pa.binary(1)).combine_chunks().buffers()[1], "u1")
    letters = letters[: len(entries)]
    is_long = entries["section"].to_numpy() == Section.LONG_VALUES
    texts = entries["value"].combine_chunks()
    passed = np.zeros(len(entries), dtype=bool)
    short = texts.filter(~is_long) if is_long.any() else texts
    passed[~is_long] = passing_values(short, letters[~is_long], test)
    undecided = is_long & _length_does_not_decide(test, letters)
    passed |= is_long & (test.operator in ("exists", "!="))
    kept = passed | undecided
    return entries.filter(kept).append_column(UNDECIDED, pa.array(undecided[kept]))


def _length_does_not_decide(test: Attribute, letters: np.ndarray) -> np.ndarray | bool:
    """A long text exists and equals no short text. An array may hold anything."""
    if test.operator == "exists":
        return False
    if test.operator in ("contains", "matches") or len(str(test.value).encode()) > LONGEST_VALUE:
        return True
    if isinstance(test.value, str) and test.operator in ("<", "<=", ">", ">="):
        return True
    parsed = [*NESTED_LETTERS, ord(INTEGER), ord(DOUBLE)]
    return test.operator != "whole_text" and np.isin(letters, parsed)


def _split_by_file(pieces: Sequence[pa.Table]) -> dict[int, pa.Table]:
    if not sum(map(len, pieces)):
        return {}
    entries = pa.concat_tables(pieces)
    order = np.argsort(entries["span_file"].to_numpy(), kind="stable")
    entries = entries.take(order)
    ids, starts = np.unique(entries["span_file"].to_numpy(), return_index=True)
    bounds = pairwise([*starts.tolist(), len(entries)])
    return {
        each: entries[start:end] for each, (start, end) in zip(ids.tolist(), bounds, strict=True)
    }
