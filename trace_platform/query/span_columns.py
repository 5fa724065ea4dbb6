"""What the formats share that write a large trace a column at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.lake.budget import check_time
from trace_platform.query.json_text import Offsets, Texts, escaped, joined, offsets_and_bytes
from trace_platform.tables.attribute_values import STRING, Json, to_otlp_json

Columns = Mapping[str, pa.Array]
"""The columns of some spans, or the fields of their events or links, by name."""
Nanoseconds = NDArray[np.uint64]

PLAIN_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})\.[0-9]+$"
"""Doubles whose stored text is a JSON number already."""

_PIECE_ROWS = 8192
_PIECE_BYTES = 8 * 2**20
_ORIGIN_MAPS = ("resource_attributes", "scope_attributes")
_ORIGIN_TEXTS = (
    *("resource_attribute_types", "scope_name", "scope_version", "scope_attribute_types"),
    "other_fields",
)


def pieces(spans: pa.Table, most_rows: int = _PIECE_ROWS) -> Iterator[pa.Table]:
    """The spans in order, in pieces of bounded size. Between pieces, the query may be stopped."""
    if len(spans) == 1 or (len(spans) <= most_rows and spans.nbytes <= _PIECE_BYTES):
        check_time()
        yield spans
    else:
        yield from pieces(spans.slice(0, len(spans) // 2), most_rows)
        yield from pieces(spans.slice(len(spans) // 2), most_rows)


def columns_of(spans: pa.Table) -> Columns:
    return {name: spans[name].combine_chunks() for name in spans.column_names}


def unnested(lists: pa.Array) -> tuple[Offsets, Columns]:
    """Of maps or lists of structs: where each row's items start, and the items' fields."""
    offsets = lists.offsets.to_numpy()
    items = lists.values.slice(offsets[0], offsets[-1] - offsets[0])
    return offsets - offsets[0], dict(zip(items.type.names, items.flatten(), strict=True))


def owners(offsets: Offsets) -> NDArray[np.intp]:
    """The row that each item belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def unsigned(integers: pa.Array) -> Nanoseconds:
    """With 0 for null. Sums of these wrap around, as OTLP's times do."""
    values: Nanoseconds = integers.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64)
    return values


def starts_and_ends(spans: Columns) -> tuple[Nanoseconds, Nanoseconds]:
    starts = unsigned(spans["start_time"]) * np.uint64(1000) + unsigned(spans["start_time_nanos"])
    return starts, starts + unsigned(spans["duration_ns"])


def origins(spans: Columns) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Numbers the distinct resources and scopes as they first appear.

    Gives the first row of each, and each row's number.
    """
    keys = [spans[name] for name in _ORIGIN_TEXTS]
    for name in _ORIGIN_MAPS:
        offsets, pairs = unnested(spans[name])
        for texts in pairs.values():
            # A row's texts lie end to end, so their bytes and their lengths say what they are.
            bounds, data = offsets_and_bytes(texts)
            lengths = pa.py_buffer(np.diff(bounds))
            keys += [binaries(bounds[offsets], data), binaries(4 * offsets, lengths)]
    numbers = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        numbers = _numbered(pa.array(numbers * len(key) + _numbered(key)))
    return np.unique(numbers, return_index=True)[1], numbers


def binaries(offsets: Offsets, data: pa.Buffer) -> pa.Array:
    """The bytes from each offset to the next, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), data]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _numbered(values: pa.Array) -> NDArray[np.int64]:
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    numbers: NDArray[np.int64] = encoded.indices.to_numpy().astype(np.int64)
    return numbers


def each_distinct(texts: Texts, write: Callable[[str], bytes | None]) -> pa.Array:
    """For what needs Python: `write` is called once for each distinct text."""
    encoded = pc.dictionary_encode(texts)
    written = []
    for text in encoded.dictionary.to_pylist():
        check_time()
        written.append(write(text))
    return pa.array(written, pa.binary()).take(encoded.indices)


@dataclass(frozen=True)
class Template:
    """How a format writes the values of one type: their stored text, between two fixed texts."""

    before: str
    after: str
    pattern: str | None = None
    """Where set, it is only for the stored texts that match."""


@dataclass(frozen=True)
class Attributes:
    """The attributes of many rows as flat arrays, from which each format writes its own."""

    offsets: Offsets
    keys: Texts
    texts: Texts
    letters: NDArray[np.uint8]

    @classmethod
    def of(cls, rows: Columns, prefix: str = "") -> "Attributes":
        offsets, pairs = unnested(rows[f"{prefix}attributes"])
        counts, types = np.diff(offsets), rows[f"{prefix}attribute_types"].fill_null("")
        # They differ in number where another tool wrote the row.
        fitting = pc.equal(pc.binary_length(types), counts)
        bounds, data = offsets_and_bytes(
            pc.if_else(fitting, types, pc.binary_repeat(STRING, counts))
        )
        keys, texts = pairs.values()
        letters = np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]
        return cls(offsets, keys, texts.fill_null(""), letters)

    def written_singly(
        self, chosen: NDArray[np.bool_], write: Callable[[Json | None], bytes]
    ) -> pa.Array:
        """The chosen attributes' values, each distinct one written from its OTLP/JSON."""
        letters = pa.array(map(chr, range(256))).take(self.letters[chosen])
        typed = joined(letters, self.texts.filter(chosen))
        return each_distinct(typed, lambda text: write(to_otlp_json(text[1:], text[0])))

    def as_json(
        self, templates: Mapping[str, Template], members: Callable[[Json | None], Json]
    ) -> Texts:
        """An object for each attribute: its key, then what a template or else `members` gives."""
        chosen = np.zeros(len(self.keys), np.int8)
        for number, (letter, template) in enumerate(templates.items(), 1):
            fits = self.letters == ord(letter)
            if template.pattern and fits.any():
                matches = pc.match_substring_regex(self.texts.filter(fits), template.pattern)
                fits[np.flatnonzero(fits)] = matches.to_numpy(zero_copy_only=False)
            chosen[fits] = number

        def after_key(value: Json | None) -> bytes:
            rest = members(value)
            return b"," + orjson.dumps(rest)[1:] if rest else b"}"

        values = escaped(self.texts)
        if (others := chosen == 0).any():
            written = self.written_singly(others, after_key).view(pa.string())
            values = pc.replace_with_mask(values, others, written)
        before = pa.array(['"', *(f'",{each.before}' for each in templates.values())])
        after = pa.array(["", *(f"{each.after}}}" for each in templates.values())])
        return joined(
            '{"key":"', escaped(self.keys), before.take(chosen), values, after.take(chosen)
        )
