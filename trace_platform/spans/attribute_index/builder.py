"""Turning a span file's rows into the index's entries."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform import times
from trace_platform.spans.attribute_index.occurrences import (
    Numbers,
    Occurrences,
    distinct,
    distinct_rows,
    occurrences,
)
from trace_platform.spans.attribute_index.runs import span_file_id
from trace_platform.storage.delta.files import DataFile
from trace_platform.tables.attribute_arrays import NESTED_LETTERS
from trace_platform.tables.attribute_index import (
    ATTRIBUTE_INDEX,
    GROUPED_SCOPES,
    INDEXED_COLUMNS,
    Section,
)
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES
from trace_platform.tables.attribute_values import BOOLEAN, DOUBLE, INTEGER
from trace_platform.tables.trace_spans import TRACE_SPANS

SPAN_COLUMNS = ("start_time", *INDEXED_COLUMNS, *chain.from_iterable(SCOPE_COLUMNS.values()))
"""What `entries_of` needs of the spans."""

FEW_NUMBERS = 16
"""A value's entry lists up to this many itself."""
_LONGEST_LIST = 2**16
_WORKING_COPIES = 4
"""How many times their own size the collected attributes take, while entries are made of them."""

_GROUPED = [scope for scope in SCOPES if scope in GROUPED_SCOPES]
_UNGROUPED = [scope for scope in SCOPES if scope not in GROUPED_SCOPES]
_SHARED_COLUMNS = [name for scope in _GROUPED for name in SCOPE_COLUMNS[scope]]
_ONE_PLAIN_STRING = r'^\["[^"\\]*"\]$'
_PARSED_TYPES = {INTEGER: pa.int64(), DOUBLE: pa.float64(), BOOLEAN: pa.bool_()}
_LETTERS = pa.array([chr(code) if code < 128 else "?" for code in range(256)])


def entries_of(file: DataFile, spans: Iterable[pa.Table], memory: int) -> Iterator[pa.Table]:
    """The entries for all a file's spans, given in order. They are not sorted.

    Nearly always they are one table. Once `memory` is used, the spans so far make a table of their
    own, and a value may then have an entry in each.
    """
    collected = _Collected(file, first_row=0, first_group=0)
    for batch in (batch for table in spans for batch in table.to_batches()):
        if collected.size * _WORKING_COPIES > memory:
            yield collected.entries()
            collected = _Collected(file, collected.next_row, collected.next_group)
        collected.add(batch)
    yield collected.entries()


class _DistinctRows:
    """Some columns of the spans, holding one example of each distinct row of a batch."""

    def __init__(self) -> None:
        self._examples: list[pa.RecordBatch] = []
        self._example_of_span: list[Numbers] = []
        self._count = 0

    def add(self, spans: pa.RecordBatch) -> int:
        """Gives the bytes that this adds."""
        numbers, rows = distinct_rows(spans.columns)
        plain = pa.schema(map(TRACE_SPANS.schema.field, spans.column_names))
        self._examples.append(spans.take(rows).cast(plain))
        self._example_of_span.append(numbers + self._count)
        self._count += len(rows)
        return int(self._examples[-1].nbytes + numbers.nbytes)

    def all(self) -> tuple[pa.RecordBatch, Numbers]:
        """The distinct rows of all batches, and the number of each span's."""
        examples = pa.concat_batches(self._examples)
        numbers, rows = distinct_rows(examples.columns)
        return examples.take(rows), numbers[np.concatenate(self._example_of_span)]


class _Collected:
    """The attributes of some adjacent spans, without their long values."""

    def __init__(self, file: DataFile, first_row: int, first_group: int) -> None:
        self._file, self._first_row, self._first_group = file, first_row, first_group
        self.next_row, self.next_group, self.size = first_row, first_group, 0
        self._occurrences: list[Occurrences] = []
        self._seconds: list[Numbers] = []
        self._shared = _DistinctRows()
        self._columns = _DistinctRows()

    def add(self, spans: pa.RecordBatch) -> None:
        found = [occurrences(spans, scope, self.next_row) for scope in _UNGROUPED]
        self._occurrences += found
        since_midnight = spans["start_time"].cast(pa.int64()).to_numpy() % times.DAY
        self._seconds.append((since_midnight // times.SECOND).astype(np.int32))
        self.size += sum(each.size for each in found) + self._seconds[-1].nbytes
        self.size += self._shared.add(spans.select(_SHARED_COLUMNS))
        self.size += self._columns.add(spans.select(INDEXED_COLUMNS))
        self.next_row += len(spans)

    def entries(self) -> pa.Table:
        shared, shared_of_span = self._shared.all()
        columns, columns_of_span = self._columns.all()
        numbers, pairs = distinct(shared_of_span.astype(np.int64) * len(columns) + columns_of_span)
        shared, groups = shared.take(pairs // len(columns)), columns.take(pairs % len(columns))
        first = self._first_group
        group_of_span, self.next_group = numbers + first, first + len(groups)
        of_groups = [occurrences(shared, scope, first) for scope in _GROUPED]
        sizes = np.bincount(group_of_span)
        values = _attribute_entries([*self._occurrences, *of_groups], sizes)
        parts = [
            *values,
            _key_entries(values[0]),
            *(_column_entries(name, groups[name], first, sizes) for name in INDEXED_COLUMNS),
            self._by_row(Section.GROUPS, group_of_span),
            self._by_row(Section.START_SECONDS, np.concatenate(self._seconds)),
        ]
        return pa.concat_tables(map(self._completed, parts))

    def _by_row(self, section: Section, numbers: Numbers) -> pa.Table:
        starts = np.arange(0, len(numbers), _LONGEST_LIST)
        return pa.table(
            {
                "key": pa.repeat("", len(starts)),
                "section": pa.repeat(int(section), len(starts)),
                "value": pa.array(starts + self._first_row).cast(pa.string()),
                "by_row": _lists(starts, numbers),
            }
        )

    def _completed(self, entries: pa.Table) -> pa.Table:
        constants = {"span_file": span_file_id(self._file), "span_day": self._file.day * times.DAY}
        columns = [
            entries[field.name].cast(field.type)
            if field.name in entries.column_names
            else pa.repeat(pa.scalar(constants.get(field.name), field.type), len(entries))
            for field in ATTRIBUTE_INDEX.file_schema
        ]
        return pa.Table.from_arrays(columns, schema=ATTRIBUTE_INDEX.file_schema)


def _attribute_entries(
    found: Sequence[Occurrences], group_sizes: NDArray[np.intp]
) -> list[pa.Table]:
    """The entries that count spans, and those that only hold frequent values' numbers."""
    attributes = pa.concat_tables(each.attributes for each in found).combine_chunks()
    if not len(attributes):
        return [ATTRIBUTE_INDEX.file_schema.empty_table()]
    renumbered, rows = distinct_rows(attributes.to_batches()[0].columns)
    firsts = np.cumsum([0, *(len(each.attributes) for each in found)])
    which = np.concatenate([renumbered[at:][e.which] for at, e in zip(firsts, found, strict=False)])
    attributes = attributes.take(rows)
    starts, owners = _inverted(which, np.concatenate([each.owners for each in found]))

    scopes, letters = attributes["scope"].to_numpy(), attributes["type"].to_numpy()
    counts = np.diff(starts, append=len(owners))
    grouped = np.isin(scopes, [SCOPES.index(scope) for scope in _GROUPED])
    in_groups = group_sizes[owners[np.repeat(grouped, counts)]]
    spans = counts.copy()
    spans[grouped] = np.add.reduceat(in_groups, np.cumsum(counts[grouped]) - counts[grouped])
    sections = _sections(attributes["value"], letters)
    entries = pa.table(
        {
            "key": attributes["key"],
            "section": sections,
            "value": attributes["value"].fill_null(""),
            "scope": pa.array(SCOPES).take(scopes),
            "type": _LETTERS.take(letters),
            "spans": spans,
        }
    )

    # Lists are cut, so that no row group is large. An entry holds its first list, or none.
    pieces = -(-counts // _LONGEST_LIST)
    first_piece = np.cumsum(pieces) - pieces
    entry = np.repeat(np.arange(len(counts)), pieces)
    place = np.arange(len(entry)) - first_piece[entry]
    lists = _lists(starts[entry] + place * _LONGEST_LIST, owners)
    frequent = (sections == Section.VALUES) & (counts > FEW_NUMBERS)
    apart = np.flatnonzero(frequent[entry] | (place > 0))
    further_sections = np.where(frequent, Section.FREQUENT_VALUES, sections)[entry[apart]]
    further = entries.take(entry[apart]).drop_columns(["section", "spans"])
    further = further.append_column("section", pa.array(further_sections))
    return [
        entries.append_column("numbers", lists.take(pa.array(first_piece, mask=frequent))),
        further.append_column("numbers", lists.take(apart)),
    ]


def _sections(values: pa.ChunkedArray, letters: NDArray[np.uint8]) -> Numbers:
    sections = np.full(len(values), Section.VALUES, np.int32)
    nested = np.flatnonzero(np.isin(letters, NESTED_LETTERS))
    # An equality finds these by their text, as it finds a string.
    plain = pc.match_substring_regex(values.take(nested), _ONE_PLAIN_STRING).fill_null(False)
    sections[nested[~plain.to_numpy()]] = Section.IRREGULAR_VALUES
    for letter, kind in _PARSED_TYPES.items():
        rows = np.flatnonzero(letters == ord(letter))
        sections[rows[~_is_spelled_as_usual(values.take(rows), kind)]] = Section.IRREGULAR_VALUES
    sections[values.is_null().to_numpy()] = Section.LONG_VALUES
    return sections


def _is_spelled_as_usual(texts: pa.ChunkedArray, kind: pa.DataType) -> NDArray[np.bool_]:
    """As ingest writes such values: `1.5`, not `1.50`."""
    try:
        usual = texts.cast(kind).cast(pa.string())
    except pa.ArrowInvalid:
        return np.zeros(len(texts), dtype=bool)
    return np.asarray(pc.equal(texts, usual).fill_null(False).to_numpy())


def _inverted(which: Numbers, owners: Numbers) -> tuple[NDArray[np.intp], Numbers]:
    """Owners in the order of what they have, each only once, and where each thing's begin."""
    packed = which.astype(np.int64)
    packed <<= 32
    packed |= owners
    packed.sort()
    if (repeated := packed[1:] == packed[:-1]).any():
        packed = packed[np.append(True, ~repeated)]
    return packed.searchsorted(np.arange((packed[-1] >> 32) + 1) << 32), packed.astype(np.int32)


def _key_entries(entries: pa.Table) -> pa.Table:
    keys = entries.group_by(["key", "scope"], use_threads=False).aggregate([("spans", "sum")])
    return pa.table(
        {
            "key": pa.repeat("", len(keys)),
            "section": pa.repeat(int(Section.KEYS), len(keys)),
            "value": keys["key"],
            "scope": keys["scope"],
            "spans": keys["spans_sum"],
        }
    )


def _column_entries(
    name: str, by_group: pa.Array, first_group: int, group_sizes: NDArray[np.intp]
) -> pa.Table:
    groups = np.flatnonzero(by_group.is_valid().to_numpy(zero_copy_only=False)) + first_group
    if not len(groups):
        return ATTRIBUTE_INDEX.file_schema.empty_table()
    encoded = by_group.drop_null().dictionary_encode()
    starts, numbers = _inverted(encoded.indices.to_numpy(), groups.astype(np.int32))
    return pa.table(
        {
            "key": pa.repeat(name, len(starts)),
            "section": pa.repeat(int(Section.COLUMNS), len(starts)),
            "value": encoded.dictionary,
            "spans": np.add.reduceat(group_sizes[numbers], starts),
            "numbers": _lists(starts, numbers),
        }
    )


def _lists(starts: NDArray[np.integer], numbers: Numbers) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(starts, len(numbers)).astype(np.int32), numbers)
