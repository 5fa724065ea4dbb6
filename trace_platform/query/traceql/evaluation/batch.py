"""Reading a query's fields from a table of spans, and saying which columns that takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.traceql.evaluation.structure import Forest
from trace_platform.query.traceql.evaluation.values import (
    BOOLEAN,
    DURATION,
    LETTERS,
    STRING,
    Indices,
    Values,
    as_mask,
    grouped,
)
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.syntax import Attribute, Field, Scope, Type
from trace_platform.spans.reader import START_SECOND
from trace_platform.storage.scan.expressions import AttributeColumn
from trace_platform.tables.attribute_scopes import AttributeScope

COLUMNS: dict[Field, str] = {
    syntax.SERVICE: "service_name",
    syntax.NAME: "span_name",
    syntax.KIND: "span_kind",
    syntax.STATUS: "status_code",
    syntax.STATUS_MESSAGE: "status_message",
    syntax.DURATION: "duration_ns",
    syntax.TRACE_ID: "trace_id",
    syntax.SPAN_ID: "span_id",
    syntax.PARENT_ID: "parent_span_id",
    syntax.SCOPE_NAME: "scope_name",
    syntax.SCOPE_VERSION: "scope_version",
}
"""The fields that are columns of `trace_spans`."""
STORED_SCOPES: dict[Scope, tuple[AttributeScope, ...]] = {
    "span": ("span",),
    "resource": ("resource",),
    "unscoped": ("span", "resource"),
    "instrumentation": ("scope",),
    "event": ("event",),
    "link": ("link",),
}
ITEM_COLUMNS: dict[Scope, str] = {"event": "events", "link": "links"}
"""The scopes of which a span has any number."""
TREE_COLUMNS = ("trace_id", "span_id", "parent_span_id", "span_kind")
TIME_COLUMNS = ("trace_id", "start_time", "start_time_nanos", "duration_ns")

_NESTED_SET = (syntax.NESTED_SET_LEFT, syntax.NESTED_SET_RIGHT, syntax.NESTED_SET_PARENT)
WHOLE_TRACE_COLUMNS: dict[Field, tuple[str, ...]] = {
    syntax.CHILD_COUNT: TREE_COLUMNS,
    **dict.fromkeys(_NESTED_SET, (*TREE_COLUMNS, "start_time")),
    syntax.TRACE_DURATION: TIME_COLUMNS,
    syntax.ROOT_NAME: (*TREE_COLUMNS, *TIME_COLUMNS, "span_name"),
    syntax.ROOT_SERVICE: (*TREE_COLUMNS, *TIME_COLUMNS, "service_name"),
}
"""The fields that depend on the other spans of the trace, and the columns that they come from."""

_ITEM_FIELDS: dict[Field, str] = {
    syntax.EVENT_NAME: "name",
    syntax.EVENT_OFFSET: "offset_ns",
    syntax.LINK_TRACE_ID: "trace_id",
    syntax.LINK_SPAN_ID: "span_id",
}
_NEVER = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Projection:
    """What must be read of each span."""

    columns: tuple[str, ...]
    attributes: tuple[AttributeColumn, ...] = ()

    @classmethod
    def of(cls, fields: Iterable[Field], *columns: str) -> "Projection":
        names, attributes = list(columns), []
        for field in fields:
            if field in COLUMNS:
                names.append(COLUMNS[field])
            elif field.scope in ITEM_COLUMNS:
                names.append(ITEM_COLUMNS[field.scope])
            elif isinstance(field, Attribute):
                attributes.append(_column_of(field))
            else:
                names += WHOLE_TRACE_COLUMNS.get(field, ["parent_span_id"])
        return cls(tuple(dict.fromkeys(names)), tuple(dict.fromkeys(attributes)))


class SpanBatch:
    """A table of spans, whose fields are decoded when a query first asks for them."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._fields: dict[Field, Values] = {}
        self._items: dict[Scope, ItemBatch] = {}

    def __len__(self) -> int:
        return len(self.table)

    def field(self, field: Field) -> Values:
        """For a field of events or links, the value of the span's first one that has it."""
        if field not in self._fields:
            self._fields[field] = self._read(field)
        return self._fields[field]

    def items(self, scope: Scope) -> "ItemBatch":
        if scope not in self._items:
            self._items[scope] = ItemBatch(self, scope)
        return self._items[scope]

    def column(self, name: str) -> pa.Array:
        column = self.table[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        return column.combine_chunks()

    @cached_property
    def traces(self) -> Indices:
        """Each span's trace, numbered from zero."""
        return np.asarray(self.column("trace_id").dictionary_encode().indices, np.intp)

    @cached_property
    def trace_count(self) -> int:
        return int(self.traces.max(initial=-1)) + 1

    @cached_property
    def forest(self) -> Forest:
        kinds = self.column("span_kind").fill_null(0).to_numpy()
        return Forest(self.traces, self.column("span_id"), self.column("parent_span_id"), kinds)

    @cached_property
    def _nested_set(self) -> tuple[Indices, Indices, Indices]:
        return self.forest.nested_set(self.start_micros)

    @cached_property
    def start_micros(self) -> NDArray[np.int64]:
        """Cut to the second, if only that was read."""
        name = "start_time" if "start_time" in self.table.column_names else START_SECOND
        return np.asarray(self.column(name).cast(pa.int64()))

    @cached_property
    def start_nanos(self) -> NDArray[np.uint64]:
        """Unsigned, since OTLP's times run past the year 2262."""
        nanos = self.column("start_time_nanos").fill_null(0).to_numpy().astype(np.uint64)
        return np.asarray(self.start_micros.astype(np.uint64) * np.uint64(1000) + nanos)

    @cached_property
    def durations(self) -> NDArray[np.int64]:
        """A span that ends before it starts lasts no time."""
        return np.asarray(self.column("duration_ns").fill_null(0)).clip(0)

    @cached_property
    def trace_starts(self) -> NDArray[np.int64]:
        """Of each trace, in microseconds. As in its summary, a span without a time is left out."""
        return (self._first_starts // np.uint64(1000)).astype(np.int64)

    @cached_property
    def roots(self) -> Indices:
        """The row of each trace's earliest root, or -1."""
        rows = np.flatnonzero(as_mask(self.column("parent_span_id").is_null()))
        keys = pa.table(
            {"start": self._timed_starts[rows], "id": self.column("span_id").take(rows)}
        )
        latest_first = pc.sort_indices(keys, [("start", "descending"), ("id", "descending")])
        rows = rows[latest_first.to_numpy()]
        roots = np.full(self.trace_count, -1)
        roots[self.traces[rows]] = rows
        return roots

    @cached_property
    def _timed_starts(self) -> NDArray[np.uint64]:
        return np.where(self.start_nanos > 0, self.start_nanos, _NEVER)

    @cached_property
    def _first_starts(self) -> NDArray[np.uint64]:
        firsts = np.full(self.trace_count, _NEVER)
        np.minimum.at(firsts, self.traces, self._timed_starts)
        return np.where(firsts == _NEVER, np.uint64(0), firsts)

    def _read(self, field: Field) -> Values:
        if field == syntax.DURATION:
            return Values.of_floats(self.durations.astype(np.float64), DURATION)
        if field in COLUMNS and field.type in (Type.KIND, Type.STATUS):
            return Values.of_codes(self.column(COLUMNS[field]), LETTERS[field.type])
        if field in COLUMNS:
            return Values.of_texts(self.column(COLUMNS[field]).fill_null(""))
        if field.scope in ITEM_COLUMNS:
            return self.items(field.scope).first_of_each_span(field)
        if isinstance(field, Attribute):
            return _attribute_values(self.table[_column_of(field).name])
        if field == syntax.IS_ROOT:
            return Values.of_integers(as_mask(self.column("parent_span_id").is_null()), BOOLEAN)
        if field == syntax.CHILD_COUNT:
            return Values.of_integers(self.forest.child_counts)
        if field in _NESTED_SET:
            return Values.of_integers(self._nested_set[_NESTED_SET.index(field)])
        if field == syntax.TRACE_DURATION:
            return replace(self._trace_durations(), codes=self.traces)
        return self._of_roots("span_name" if field == syntax.ROOT_NAME else "service_name")

    def _trace_durations(self) -> Values:
        firsts = self._first_starts[self.traces]
        counted = (self.start_nanos > 0) | (firsts == 0)
        ends = (self.start_nanos - firsts).astype(np.float64) + self.durations
        durations = np.zeros(self.trace_count)
        np.maximum.at(durations, self.traces[counted], ends[counted])
        return Values.of_floats(durations, DURATION)

    def _of_roots(self, column: str) -> Values:
        """A column of each trace's root. It is empty text where no root has arrived."""
        roots = self.roots
        texts = self.column(column).take(pa.array(roots, mask=roots < 0))
        return Values.of_texts(texts.fill_null("")).take(self.traces)


class ItemBatch:
    """The events or the links of a batch, each as a row that also has its span's fields."""

    def __init__(self, spans: SpanBatch, scope: Scope) -> None:
        lists = spans.column(ITEM_COLUMNS[scope])
        self._spans, self._scope, self.structs = spans, scope, lists.flatten()
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.owners: Indices = np.repeat(np.arange(len(lists)), lengths)
        """The span that each belongs to."""

    def __len__(self) -> int:
        return len(self.owners)

    def field(self, field: Field) -> Values:
        if field.scope != self._scope:
            return self._spans.field(field).take(self.owners)
        if isinstance(field, Attribute):
            maps, letters = (self.structs.field(name) for name in ("attributes", "attribute_types"))
            owners, _, values = pairs_of(maps, letters, field.key)
            return _scattered(values, owners, len(self))
        column = self.structs.field(_ITEM_FIELDS[field])
        if field.type is Type.DURATION:
            return Values.of_floats(column.fill_null(0).to_numpy().astype(np.float64), DURATION)
        return Values.of_texts(column.fill_null(""))

    def first_of_each_span(self, field: Field) -> Values:
        values = self.field(field)
        last_first = np.flatnonzero(values.present)[::-1]
        return _scattered(values.take(last_first), self.owners[last_first], len(self._spans))


def pairs_of(
    maps: pa.MapArray, letters: pa.Array, key: str | None = None
) -> tuple[Indices, pa.Array, Values]:
    """The row, key and value of every attribute in these maps, or of those with one key."""
    offsets = maps.offsets.to_numpy() if len(maps) else np.zeros(1, np.int32)
    pairs = maps.values.slice(offsets[0], offsets[-1] - offsets[0])
    at = np.arange(len(pairs))
    if key is not None:
        at = at[as_mask(pc.equal(pairs.field(0), key))]
        pairs = pairs.take(at)
    owners = np.searchsorted(offsets, at + offsets[0], "right") - 1
    types = _letters_at(letters, owners, at + offsets[0] - offsets[owners])
    return owners, pairs.field(0), _encoded(pairs.field(1), types)


def _column_of(attribute: Attribute) -> AttributeColumn:
    return AttributeColumn(attribute.key, STORED_SCOPES[attribute.scope])


def _attribute_values(column: pa.ChunkedArray) -> Values:
    """From an `AttributeColumn`, whose text and type are each dictionary-encoded."""
    texts, types = (part.combine_chunks() for part in column.flatten())
    letters = [ord(letter or "s") for letter in types.dictionary.to_pylist()]
    least, greatest = pc.min_max(types.indices).as_py().values()
    only_strings = least is not None and least == greatest and letters[least] == STRING
    if only_strings and (count := len(texts.dictionary)) <= len(texts):
        # Strings need no parsing, so the dictionary's texts can be the entries as they are.
        entries = pa.concat_arrays([texts.dictionary, pa.nulls(1, pa.string())])
        codes = np.asarray(texts.indices.fill_null(count), np.intp)
        return replace(Values.of_stored(entries, np.full(count + 1, STRING)), codes=codes)
    return _encoded(texts, np.array([*letters, STRING], np.uint8)[types.indices.fill_null(-1)])


def _encoded(texts: pa.Array, letters: NDArray[np.uint8]) -> Values:
    """With an entry for each distinct value, so that each is parsed and tested once."""
    distinct = texts.dictionary_encode()
    keys = np.asarray(distinct.indices.fill_null(len(distinct.dictionary)), np.intp) * 256 + letters
    codes, members = grouped([(keys, 1)], len(keys))
    used = distinct.dictionary.take(distinct.indices.take(members))
    return replace(Values.of_stored(used, letters[members]), codes=codes)


def _letters_at(letters: pa.Array, rows: Indices, places: Indices) -> NDArray[np.uint8]:
    """A value without a letter, which another tool wrote, is a string."""
    types = np.full(len(rows), STRING, np.uint8)
    if len(rows):
        letters = letters.fill_null("")
        _, offsets, data = letters.buffers()
        starts = np.frombuffer(offsets, np.int32, len(letters) + 1, 4 * letters.offset)
        at = starts[rows] + places
        given = at < starts[rows + 1]
        types[given] = np.frombuffer(data or b"", np.uint8)[at[given]]
    return types


def _scattered(values: Values, rows: Indices, length: int) -> Values:
    """Each value goes to its row, the last one winning. All other rows are nil."""
    places = np.full(length, -1)
    places[rows] = values.for_spans(np.arange(len(values.types)))
    return values.with_nil_entry(places)
