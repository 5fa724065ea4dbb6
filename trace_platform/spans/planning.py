"""Decides how to answer a question about spans in each file: from the index, by a scan, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform import times
from trace_platform.spans.attribute_index.file_index import FileIndex, Rows
from trace_platform.spans.attribute_index.reader import START_SECOND, AttributeIndex
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.attributes import value_column
from trace_platform.storage.scan.evaluation import matches
from trace_platform.storage.scan.expressions import (
    ALWAYS,
    ATTRIBUTE_VALUE,
    And,
    Attribute,
    AttributeColumn,
    Between,
    Compare,
    Expression,
    Leaf,
    Not,
    OneOf,
    Or,
    all_of,
    conjuncts,
    leaves,
)
from trace_platform.storage.scan.scanner import without_columns
from trace_platform.tables.attribute_index import INDEXED_COLUMNS
from trace_platform.tables.declaration import TIMESTAMP
from trace_platform.tables.trace_spans import TRACE_SPANS

POSITION = "position"
"""A column that tells a stored row from its copies: its file's rank, then its row number."""

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Output:
    """The columns that a question wants of each matching span."""

    columns: tuple[str, ...]
    """Of `trace_spans`, or `START_SECOND` or `POSITION`."""
    attributes: tuple[AttributeColumn, ...] = ()

    @cached_property
    def schema(self) -> pa.Schema:
        added = {START_SECOND: TIMESTAMP, POSITION: pa.int64()}
        fields = [
            pa.field(name, added[name])
            if name in added
            else TRACE_SPANS.schema.field(name).remove_metadata()
            for name in self.columns
        ]
        return pa.schema([*fields, *((each.name, ATTRIBUTE_VALUE) for each in self.attributes)])

    @cached_property
    def stored_columns(self) -> list[str]:
        """What a scan decodes for `columns`."""
        names = ("start_time" if name == START_SECOND else name for name in self.columns)
        return [name for name in dict.fromkeys(names) if name != POSITION]

    @property
    def is_indexed(self) -> bool:
        return all(name in INDEXED_COLUMNS or name == START_SECOND for name in self.columns)

    def with_columns(self, *more: str) -> "Output":
        return Output(tuple(dict.fromkeys([*self.columns, *more])), self.attributes)

    def table(self, arrays: Sequence[pa.Array | pa.ChunkedArray], length: int) -> pa.Table:
        return (
            pa.Table.from_arrays(arrays, schema=self.schema) if arrays else without_columns(length)
        )


@dataclass(frozen=True)
class FileScan:
    """What is to be read from one span file."""

    file: DataFile
    rank: int
    """Its place in the order in which the question's files are read."""
    where: Expression
    """What remains to be tested."""
    output: Output
    candidates: Rows | None = None
    """The only rows that can match, if the index has told."""
    indexed: Mapping[AttributeColumn, pa.StructArray] = field(default_factory=dict)
    """Attributes that the index has supplied, with a value for each candidate."""


@dataclass(frozen=True)
class FilePlan:
    """The two sources of one file's matching spans. Either may be missing."""

    from_index: pa.Table | None
    scan: FileScan | None


class IndexPlanner:
    """Narrows scans of covered files to the rows that the index cannot rule out or answer for."""

    def __init__(
        self, index: AttributeIndex, scans: Sequence[FileScan], earlier: Sequence["IndexPlanner"]
    ) -> None:
        """Makes one lookup for all the files, unless an `earlier` planner's has the answers."""
        covered = [scan for scan in scans if index.covers(scan.file)]
        # Most files share their filter and their output, which are then examined once.
        kinds = {_kind(scan): scan for scan in covered}
        kinds = {kind: scan for kind, scan in kinds.items() if _index_helps(scan)}
        asked = [scan for scan in covered if _kind(scan) in kinds]
        tests: dict[Attribute, None] = {}
        columns: dict[str, None] = {}
        for scan in kinds.values():
            tests |= {leaf: None for leaf in leaves(scan.where) if isinstance(leaf, Attribute)}
            columns |= dict.fromkeys(_columns_from_index(scan))
        attributes = asked[0].output.attributes if asked else ()
        files = [scan.file for scan in asked] if tests or attributes or columns else []
        self._asked = {*tests, *attributes, *columns}
        self._found: dict[DataFile, FileIndex] = {}
        for other in earlier:
            if self._asked <= other._asked:
                self._found |= {file: other._found[file] for file in other._found.keys() & files}
        missing = [file for file in files if file not in self._found]
        lookup = partial(index.lookup, tests=[*tests], attributes=attributes, columns=[*columns])
        for found in index.where_readable(missing, lookup):
            self._found |= found

    @property
    def file_count(self) -> int:
        return len(self._found)

    def plan(self, scan: FileScan) -> FilePlan:
        if scan.where == ALWAYS and not scan.output.schema.names and scan.file.rows:
            return FilePlan(without_columns(scan.file.rows), None)
        if (found := self._found.get(scan.file)) is None:
            return FilePlan(None, scan)
        required = (part for part in conjuncts(scan.where) if isinstance(part, Attribute))
        if not all(map(found.may_match, required)):
            return FilePlan(None, None)
        return _IndexedFile(scan, found).plan()


def _kind(scan: FileScan) -> tuple[int, int]:
    return id(scan.where), id(scan.output)


def _index_helps(scan: FileScan) -> bool:
    tests_attributes = any(isinstance(leaf, Attribute) for leaf in leaves(scan.where))
    return tests_attributes or bool(scan.output.attributes) or _needs_no_span(scan)


def _needs_no_span(scan: FileScan) -> bool:
    """If spans must be read anyway, their own columns are cheaper than the index's copies."""
    return scan.output.is_indexed and all(
        isinstance(leaf, Attribute) or _indexed_column(leaf) for leaf in leaves(scan.where)
    )


def _columns_from_index(scan: FileScan) -> list[str]:
    """A window's few spans lie in every row group, so its bounds narrow the candidates a lot."""
    tested = [name for leaf in leaves(scan.where) if (name := _indexed_column(leaf))]
    if _needs_no_span(scan):
        return [*scan.output.columns, *tested]
    tests_attributes = any(isinstance(leaf, Attribute) for leaf in leaves(scan.where))
    return [START_SECOND] if tests_attributes and START_SECOND in tested else []


def _indexed_column(leaf: Leaf) -> str | None:
    """The index's column that can test a leaf."""
    if _start_range(leaf):
        return START_SECOND
    if isinstance(leaf, Compare | Between | OneOf) and leaf.column in INDEXED_COLUMNS:
        return leaf.column
    return None


def _start_range(leaf: Leaf) -> tuple[int, int] | None:
    """From the first start that passes, up to the first that no longer does."""
    match leaf:
        case Between("start_time", int(low), int(high)):
            return low, high
        case Compare("start_time", "<" | "<=" as operator, int(high)):
            return -times.END_OF_TIME, high if operator == "<" else high + 1
        case Compare("start_time", ">" | ">=" as operator, int(low)):
            return low if operator == ">=" else low + 1, times.END_OF_TIME
    return None


class _IndexedFile:
    """Evaluates a scan's filter on the index, in three-valued logic.

    Each part of the filter gives two masks: the rows that surely pass, and those that possibly do.
    """

    def __init__(self, scan: FileScan, found: FileIndex) -> None:
        self._scan, self._found, self._length = scan, found, scan.file.rows or 0
        self._available = _columns_from_index(scan)
        self._columns: dict[str, pa.Array] = {}

    def plan(self) -> FilePlan:
        scan = self._scan
        verdicts = {part: self._verdict(part) for part in conjuncts(scan.where)}
        sure, possible = self._joined(np.logical_and, [*verdicts.values()], empty=True)
        if not possible.any():
            return FilePlan(None, None)
        attributes = {each: self._found.attribute(each) for each in scan.output.attributes}
        for column in attributes.values():
            sure[column.undecided] = False

        answered = None
        if _needs_no_span(scan) and sure.any():
            rows = None if sure.all() else np.flatnonzero(sure)
            arrays = [self._output(name, rows) for name in scan.output.columns]
            arrays += (_as_value_column(each.values, rows) for each in attributes.values())
            answered = scan.output.table(arrays, int(np.count_nonzero(sure)))
            possible &= ~sure
        if not len(rows := np.flatnonzero(possible)):
            return FilePlan(answered, None)

        left = all_of(part for part, (passes, _) in verdicts.items() if not passes[rows].all())
        indexed = {
            each: _as_value_column(column.values, rows)
            for each, column in attributes.items()
            if not possible[column.undecided].any()
        }
        return FilePlan(answered, FileScan(scan.file, scan.rank, left, scan.output, rows, indexed))

    def _verdict(self, expression: Expression) -> tuple[Mask, Mask]:
        match expression:
            case Not(operand):
                sure, possible = self._verdict(operand)
                return ~possible, ~sure
            case And(operands):
                return self._joined(np.logical_and, [*map(self._verdict, operands)], empty=True)
            case Or(operands):
                return self._joined(np.logical_or, [*map(self._verdict, operands)], empty=False)
            case Attribute():
                found = self._found.matches(expression)
                sure = np.zeros(self._length, dtype=bool)
                sure[found.passing] = True
                possible = sure.copy()
                possible[found.undecided] = True
                return sure, possible
        if not (name := _indexed_column(expression)) or name not in self._available:
            return np.zeros(self._length, dtype=bool), np.ones(self._length, dtype=bool)
        if bounds := _start_range(expression):
            first = self._column(name).cast(pa.int64()).to_numpy()
            last = first + (times.SECOND - 1)
            low, high = bounds
            return (first >= low) & (last < high), (last >= low) & (first < high)
        passed = np.asarray(matches(pa.table({name: self._column(name)}), expression))
        return passed, passed

    def _joined(
        self, join: np.ufunc, verdicts: Sequence[tuple[Mask, Mask]], *, empty: bool
    ) -> tuple[Mask, Mask]:
        sure, possible = np.full(self._length, empty), np.full(self._length, empty)
        for surely, possibly in verdicts:
            join(sure, surely, out=sure)
            join(possible, possibly, out=possible)
        return sure, possible

    def _column(self, name: str) -> pa.Array:
        if name not in self._columns:
            self._columns[name] = (
                pa.array(self._found.start_seconds() * times.SECOND, TIMESTAMP)
                if name == START_SECOND
                else self._found.column(name)
            )
        return self._columns[name]

    def _output(self, name: str, rows: Rows | None) -> pa.Array:
        values = self._column(name) if rows is None else self._column(name).take(rows)
        return values if name == START_SECOND else values.dictionary_decode()


def _as_value_column(values: pa.DictionaryArray, rows: Rows | None) -> pa.StructArray:
    """Some rows, or all, of an attribute as the index gives it."""
    places = values.indices if rows is None else values.indices.take(rows)
    letters = values.dictionary.field("type").dictionary_encode()
    codes = np.array([ord(letter) for letter in letters.dictionary.to_pylist()], np.uint8)
    kinds = codes[letters.indices.to_numpy()]
    return value_column(values.dictionary.field("text"), kinds, places.fill_null(-1).to_numpy())
