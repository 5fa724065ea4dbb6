"""What the index says of one span file, in the file's own row numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform import times
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.expressions import Attribute, AttributeColumn
from trace_platform.tables.attribute_index import GROUPED_SCOPES, Section
from trace_platform.tables.trace_spans import TRACE_SPANS

Rows = NDArray[np.integer]
"""Row numbers of a span file: sorted, and each only once."""

UNDECIDED = "undecided"
"""A column that a lookup adds to a test's entries: true where only the span can tell."""

_NO_ROWS: Rows = np.empty(0, np.int32)
_ABSENT, _AMBIGUOUS = -1, -2
_GROUPED_SCOPES = pa.array(GROUPED_SCOPES)


@dataclass(frozen=True)
class Matches:
    """The rows of a span file that pass a test."""

    passing: Rows
    undecided: Rows
    """Other rows, whose value was too long to index. They must be scanned."""


@dataclass(frozen=True)
class IndexedColumn:
    """An attribute's value in each row of a span file."""

    values: pa.DictionaryArray
    """Of struct<text, type>. Null where the span lacks the key, and in the undecided rows."""
    undecided: Rows
    """Rows that must be scanned: the value is long, or the span has several in one scope."""


class FileIndex:
    """Answers, for one span file, the tests and columns that a lookup asked for."""

    def __init__(
        self, file: DataFile, tested: Mapping[Attribute, pa.Table], entries: pa.Table | None
    ) -> None:
        """`tested` has the entries that may pass each test, and `entries` those of the columns."""
        self._file, self._rows = file, file.rows or 0
        self._tested, self._entries = tested, entries

    def may_match(self, test: Attribute) -> bool:
        return test in self._tested

    def matches(self, test: Attribute) -> Matches:
        if (entries := self._tested.get(test)) is None:
            return Matches(_NO_ROWS, _NO_ROWS)
        if not (is_undecided := entries[UNDECIDED].to_numpy()).any():
            return Matches(np.flatnonzero(self._mask(entries)), _NO_ROWS)
        passing = self._mask(entries.filter(~is_undecided))
        undecided = self._mask(entries.filter(is_undecided)) & ~passing
        return Matches(np.flatnonzero(passing), np.flatnonzero(undecided))

    def attribute(self, column: AttributeColumn) -> IndexedColumn:
        entries = self._section(column.key, *range(Section.COLUMNS))
        entries = entries.filter(entries["numbers"].is_valid())
        # A frequent value has several entries, and a value may be in several scopes.
        letters_and_texts = pc.binary_join_element_wise(entries["type"], entries["value"], "")
        distinct = letters_and_texts.combine_chunks().dictionary_encode()
        of_entries = distinct.indices.to_numpy().copy()
        of_entries[entries["section"].to_numpy() == Section.LONG_VALUES] = _AMBIGUOUS
        found = [
            self._spread(entries["numbers"].filter(own), of_entries[own], scope in GROUPED_SCOPES)
            for scope in column.scopes
            if (own := pc.equal(entries["scope"], scope).to_numpy()).any()
        ]
        codes = found[0] if found else np.full(self._rows, _ABSENT, np.int32)
        for later in found[1:]:
            codes = np.where(codes == _ABSENT, later, codes)
        texts = pc.utf8_slice_codeunits(distinct.dictionary, 1)
        letters = pc.utf8_slice_codeunits(distinct.dictionary, 0, 1)
        values = pa.StructArray.from_arrays([texts, letters], ["text", "type"])
        return IndexedColumn(_dictionary(codes, values), np.flatnonzero(codes == _AMBIGUOUS))

    def column(self, name: str) -> pa.DictionaryArray:
        """One of `INDEXED_COLUMNS`."""
        entries = self._section(name, Section.COLUMNS)
        distinct = entries["value"].combine_chunks().dictionary_encode()
        numbers = entries["numbers"].combine_chunks()
        by_group = np.full(self._group_count, _ABSENT, np.int32)
        by_group[numbers.flatten().to_numpy()] = np.repeat(
            distinct.indices.to_numpy(), numbers.value_lengths().to_numpy()
        )
        values = distinct.dictionary.cast(TRACE_SPANS.schema.field(name).type)
        return _dictionary(by_group[self._groups], values)

    def start_seconds(self) -> NDArray[np.int64]:
        """Each span's start, cut to whole seconds since 1970."""
        midnight = self._file.day * times.DAY // times.SECOND
        return self._by_row(Section.START_SECONDS).astype(np.int64) + midnight

    @cached_property
    def _groups(self) -> NDArray[np.int32]:
        return self._by_row(Section.GROUPS)

    @cached_property
    def _group_count(self) -> int:
        return int(self._groups.max()) + 1

    def _section(self, key: str, *sections: int) -> pa.Table:
        if (entries := self._entries) is None:
            raise ValueError("The lookup did not ask for any column.")
        wanted = np.isin(entries["section"].to_numpy(), sections)
        rows = np.flatnonzero(wanted & pc.equal(entries["key"], key).to_numpy())
        if len(rows) and rows[-1] - rows[0] < len(rows):  # Adjacent, as they nearly always are.
            return entries.slice(rows[0], len(rows))
        return entries.take(rows)

    def _by_row(self, section: Section) -> NDArray[np.int32]:
        entries = self._section("", section)
        order = np.argsort(entries["value"].cast(pa.int64()).to_numpy())
        lists = [entries["by_row"][at].values.to_numpy() for at in order.tolist()]
        numbers = np.concatenate(lists or [_NO_ROWS])
        if len(numbers) != self._rows:
            raise ValueError(f"The lookup did not ask for {section.name}.")
        return np.asarray(numbers)

    def _mask(self, entries: pa.Table) -> NDArray[np.bool_]:
        """For each row, whether one of the entries lists it."""
        mask = np.zeros(self._rows, dtype=bool)
        lists, groups = entries["numbers"], _NO_ROWS
        if (grouped := pc.is_in(entries["scope"], _GROUPED_SCOPES).to_numpy()).any():
            lists, groups = (
                lists.filter(~grouped),
                pc.list_flatten(lists.filter(grouped)).to_numpy(),
            )
        mask[pc.list_flatten(lists).to_numpy()] = True
        if len(groups):
            listed = np.zeros(self._group_count, dtype=bool)
            listed[groups] = True
            mask |= listed[self._groups]
        return mask

    def _spread(
        self, lists: pa.ChunkedArray, codes: NDArray[np.int32], grouped: bool
    ) -> NDArray[np.int32]:
        """For each row, the code of the list that has it."""
        numbers = pc.list_flatten(lists).to_numpy().astype(np.intp)
        listed = np.repeat(codes, pc.list_value_length(lists).to_numpy())
        spread = np.full(self._group_count if grouped else self._rows, _ABSENT, np.int32)
        spread[numbers] = listed
        if np.count_nonzero(spread != _ABSENT) < len(numbers):  # Some are in several lists.
            spread[numbers[spread[numbers] != listed]] = _AMBIGUOUS
        return spread[self._groups] if grouped else spread


def _dictionary(codes: NDArray[np.int32], values: pa.Array) -> pa.DictionaryArray:
    buffers = [pa.array(codes >= 0).buffers()[1], pa.py_buffer(codes)]
    indices = pa.Array.from_buffers(pa.int32(), len(codes), buffers)
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)
