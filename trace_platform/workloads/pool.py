"""Copies of a recording's traces, made a column at a time, each with its own ids and times."""

import binascii

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.spans import duplicates
from trace_platform.spans.reading import KEY
from trace_platform.tables.declaration import TIMESTAMP

Int64s = NDArray[np.int64]
Words = NDArray[np.uint64]

_LONGEST_NS = 3600 * 10**9
_LONGEST_IDENTIFIER = 64
_FRESH_CHARACTERS = 16
_FEWEST_USES = 20


class Pool:
    """The traces of a recording, from which any number of varied copies can be drawn."""

    def __init__(self, spans: pa.Table) -> None:
        rows = duplicates.distinct(spans, KEY).sort_by("trace_id").combine_chunks()
        self._rows = rows
        self._sizes = np.bincount(_codes(rows["trace_id"].chunk(0)).astype(np.int64))
        self._firsts = np.cumsum(self._sizes) - self._sizes
        starts = microseconds(rows) * 1000 + rows["start_time_nanos"].to_numpy()
        offsets = starts - np.repeat(np.minimum.reduceat(starts, self._firsts), self._sizes)
        self._offsets = offsets.clip(0, _LONGEST_NS)
        self._durations = rows["duration_ns"].to_numpy().clip(0, _LONGEST_NS)
        ids = [rows["span_id"].chunk(0), rows["parent_span_id"].chunk(0).fill_null("")]
        self._span_codes, self._parent_codes = np.split(_codes(pa.concat_arrays(ids)), 2)
        self._is_root = rows["parent_span_id"].is_null().to_numpy()
        attributes = rows["attributes"].chunk(0)
        self._entry_offsets = attributes.offsets.to_numpy().astype(np.int64)
        self._value_codes = _codes(attributes.items)
        self._is_identifier = _identifiers(attributes, attribute_letters(rows))

    @property
    def spans_per_trace(self) -> float:
        return float(self._sizes.mean())

    def copies(
        self, rng: np.random.Generator, starts_ns: Int64s, stretch: NDArray[np.float64]
    ) -> pa.Table:
        """A random trace at each start, slowed by its stretch. A trace's rows are adjacent."""
        chosen = rng.integers(len(self._sizes), size=len(starts_ns))
        sizes = self._sizes[chosen]
        source = _runs(self._firsts[chosen], sizes)
        owner = np.repeat(np.arange(len(chosen)), sizes)
        salts = np.frombuffer(rng.bytes(8 * len(chosen)), np.uint64)[owner]
        starts = starts_ns[owner] + (self._offsets[source] * stretch[owner]).astype(np.int64)
        parents = _hex(_mixed(salts + self._parent_codes[source]).tobytes(), 8)
        rows = self._rows.take(source)
        fresh = {
            "trace_id": _hex(rng.bytes(16 * len(chosen)), 16).take(owner),
            "span_id": _hex(_mixed(salts + self._span_codes[source]).tobytes(), 8),
            "parent_span_id": pc.if_else(self._is_root[source], None, parents),
            "start_time": pa.array(starts // 1000, TIMESTAMP),
            "start_time_nanos": pa.array((starts % 1000).astype(np.int32)),
            "duration_ns": pa.array((self._durations[source] * stretch[owner]).astype(np.int64)),
            "attributes": self._fresh_values(rows["attributes"].combine_chunks(), source, salts),
        }
        columns = [fresh.get(name, rows[name]) for name in rows.column_names]
        return pa.Table.from_arrays(columns, schema=rows.schema)

    def _fresh_values(self, attributes: pa.MapArray, source: Int64s, salts: Words) -> pa.MapArray:
        """Redraw the digits of identifiers. Values that were equal within a trace stay equal."""
        counts = np.diff(self._entry_offsets)[source]
        entries = _runs(self._entry_offsets[source], counts)
        at = np.flatnonzero(self._is_identifier[entries])
        if not len(at):
            return attributes
        noise = _mixed(~np.repeat(salts, counts)[at] + self._value_codes[entries[at]])
        values = attributes.items
        validity, offsets, data = values.buffers()
        edges, text = np.frombuffer(offsets, np.int32), np.frombuffer(data, np.uint8).copy()
        for back in range(1, _FRESH_CHARACTERS + 1):
            place = edges[at + 1] - back
            # The first character stays, so that no number gains a leading zero.
            inside = np.flatnonzero(place > edges[at])
            digits = inside[text[place[inside]] - np.uint8(ord("0")) < 10]
            text[place[digits]] = ord("0") + noise[digits] % 10
            noise //= 10
        values = pa.StringArray.from_buffers(len(values), offsets, pa.py_buffer(text), validity)
        return pa.MapArray.from_arrays(attributes.offsets, attributes.keys, values)


def microseconds(spans: pa.Table) -> Int64s:
    return np.asarray(spans["start_time"].cast(pa.int64()).to_numpy())


def attribute_letters(spans: pa.Table) -> NDArray[np.bytes_]:
    """The type of each entry of the `attributes` column."""
    return np.frombuffer("".join(spans["attribute_types"].to_pylist()).encode(), "S1")


def _identifiers(attributes: pa.MapArray, letters: NDArray[np.bytes_]) -> NDArray[np.bool_]:
    """Short strings and integers under a key whose values mostly differ."""
    keys, values = _codes(attributes.keys).astype(np.int64), _codes(attributes.items)
    uses = np.bincount(keys)
    pairs = np.unique(keys << 32 | values.astype(np.int64))
    varied = (2 * np.bincount(pairs >> 32) > uses) & (uses >= _FEWEST_USES)
    short = pc.binary_length(attributes.items).fill_null(0).to_numpy() <= _LONGEST_IDENTIFIER
    return np.asarray(varied[keys] & short & np.isin(letters, [b"s", b"i"]))


def _codes(values: pa.Array) -> Words:
    indices = values.dictionary_encode(null_encoding="encode").indices
    return np.asarray(indices.to_numpy(), np.uint64)


def _runs(firsts: Int64s, sizes: Int64s) -> Int64s:
    """The numbers from each first, as many as its size, end to end."""
    shifts = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes)
    return np.asarray(shifts + np.arange(len(shifts)))


def _mixed(words: Words) -> Words:
    """One to one, and neighbours come out unrelated, so that ids compress no better than real."""
    for _ in range(3):
        words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words


def _hex(ids: bytes, width: int) -> pa.StringArray:
    count = len(ids) // width
    offsets = pa.py_buffer(np.arange(count + 1, dtype=np.int32) * np.int32(2 * width))
    return pa.StringArray.from_buffers(count, offsets, pa.py_buffer(binascii.hexlify(ids)))
