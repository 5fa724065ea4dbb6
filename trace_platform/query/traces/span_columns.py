"""What the formats share that write a large trace a column at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.query.json_text import (
    Offsets,
    Texts,
    escaped,
    joined,
    offsets_and_bytes,
    strings,
)
from trace_platform.storage.parquet.sizes import cut
from trace_platform.storage.scan.budget import check_time
from trace_platform.tables.attribute_values import STRING, Json, to_otlp_json

Columns = Mapping[str, pa.Array]
"""The columns of some spans, or the fields of their events or links, by name."""
Nanoseconds = NDArray[np.uint64]

PLAIN_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})\.[0-9]+$"
"""Doubles whose stored text is a JSON number already."""
PLAIN_INTEGER = "^(0|-?[1-9][0-9]{0,14})$"
"""Integers that even JavaScript reads exactly."""

_LETTERS = pa.array(map(chr, range(256)))
_PIECE_ROWS = 16_384
_PIECE_BYTES = 16 * 2**20
_ORIGIN_MAPS = ("resource_attributes", "scope_attributes")
_ORIGIN_TEXTS = (
    *("resource_attribute_types", "scope_name", "scope_version", "scope_attribute_types"),
    "other_fields",
)


def pieces(spans: pa.Table) -> Iterator[pa.Table]:
    """The spans in order, in pieces of bounded size. Between pieces, the query may be stopped."""
    for piece in cut(spans, _PIECE_BYTES, _PIECE_ROWS):
        check_time()
        yield piece


def columns_of(spans: pa.Table) -> Columns:
    [batch] = spans.combine_chunks().to_batches()
    return dict(zip(batch.column_names, batch.columns, strict=True))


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
        if not pc.all(fitting := pc.equal(pc.binary_length(types), counts)).as_py():
            types = pc.if_else(fitting, types, pc.binary_repeat(STRING, counts))
        bounds, data = offsets_and_bytes(types)
        keys, texts = pairs.values()
        letters = np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]
        return cls(offsets, keys, texts.fill_null(""), letters)

    def having(self, letter: str, pattern: str | None = None) -> NDArray[np.bool_]:
        """Which attributes are of this type, with a stored text that matches any pattern given."""
        chosen: NDArray[np.bool_] = self.letters == ord(letter)
        if pattern and chosen.any():
            matches = pc.match_substring_regex(self.texts.filter(chosen), pattern)
            chosen[np.flatnonzero(chosen)] = matches.to_numpy(zero_copy_only=False)
        return chosen

    def written_singly(
        self, chosen: NDArray[np.bool_], write: Callable[[Json | None], bytes | None]
    ) -> pa.Array:
        """The chosen attributes' values, each distinct one written from its OTLP/JSON."""
        letters = _LETTERS.take(self.letters[chosen])
        typed = joined(letters, self.texts.filter(chosen))
        return each_distinct(typed, lambda text: write(to_otlp_json(text[1:], text[0])))

    def as_json(
        self, templates: Mapping[str, Template], members: Callable[[Json | None], Json]
    ) -> Texts:
        """An object for each attribute: its key, then what a template or else `members` gives."""
        if not len(self.keys):
            return self.keys
        template_of = np.zeros(len(self.keys), np.int32)
        for number, (letter, template) in enumerate(templates.items(), 1):
            template_of[self.having(letter, template.pattern)] = number
        others = template_of == 0

        def after_key(value: Json | None) -> bytes:
            rest = members(value)
            return b"," + orjson.dumps(rest)[1:] if rest else b"}"

        # Each object is an opening, a value and a closing, picked from one array of them all.
        keys = pc.dictionary_encode(self.keys)
        named = joined('{"key":', strings(keys.dictionary))
        openings = [named, *(joined(named, f",{each.before}") for each in templates.values())]
        closings = pa.array(["", *(f"{each.after}}}" for each in templates.values())])
        singles = self.written_singly(others, after_key).view(pa.string())
        parts = pa.concat_arrays([escaped(self.texts), singles, closings, *openings])
        first_single, first_closing, first_opening = np.cumsum(
            [len(self.texts), len(singles), len(closings)]
        )
        picks = np.empty((len(self.keys), 3), np.int32)
        picks[:, 0] = first_opening + template_of * len(named) + keys.indices.to_numpy()
        picks[:, 1] = np.arange(len(self.keys))
        picks[others, 1] = first_single + np.arange(len(singles))
        picks[:, 2] = first_closing + template_of
        bounds, data = offsets_and_bytes(parts.take(picks.ravel()))
        return binaries(bounds[::3], data).view(pa.string())
