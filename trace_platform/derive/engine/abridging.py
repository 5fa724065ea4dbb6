"""Cutting attribute maps down to the keys that matter, so that prompts are not held in memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.tables.trace_spans import ATTRIBUTES

Mask = NDArray[np.bool_]


class Pairs:
    """The keys and values of one chunk of attribute maps, end to end. They may be dictionaries."""

    def __init__(self, maps: pa.MapArray) -> None:
        offsets = maps.offsets.to_numpy()
        self.keys, self.values = maps.values[offsets[0] : offsets[-1]].flatten()
        self.offsets: NDArray[np.int32] = offsets - offsets[0]

    def places_of(self, keys: Sequence[str]) -> NDArray[np.intp]:
        """Where the pairs with these keys are."""
        wanted = pa.array(keys, pa.string())
        if not pa.types.is_dictionary(self.keys.type):
            return np.flatnonzero(pc.is_in(self.keys, wanted).to_numpy(False))
        found = pc.is_in(self.keys.dictionary, wanted).to_numpy(False)
        return np.flatnonzero(found.take(self.keys.indices.to_numpy()) if found.any() else [])

    def are_longer(self, size: int) -> Mask:
        """For each pair, whether its value has more bytes than this."""
        is_encoded = pa.types.is_dictionary(self.values.type)
        longer = pc.greater(
            pc.binary_length(self.values.dictionary if is_encoded else self.values), size
        )
        if not pc.any(longer).as_py():
            return np.zeros(len(self.values), bool)
        longer = longer.take(self.values.indices) if is_encoded else longer
        return np.array(longer.fill_null(False).to_numpy(False))

    def owners(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """The map that each of these pairs is in."""
        return np.searchsorted(self.offsets, places, "right") - 1

    def only(self, places: NDArray[np.intp]) -> pa.MapArray:
        """The maps with only these pairs, as plain texts."""
        offsets = np.searchsorted(places, self.offsets).astype(np.int32)
        keys, values = (each.take(places).cast(pa.string()) for each in (self.keys, self.values))
        return pa.MapArray.from_arrays(offsets, keys, values, type=ATTRIBUTES)


def has_any(maps: pa.ChunkedArray, keys: Sequence[str]) -> Mask:
    found, first = np.zeros(len(maps), bool), 0
    for chunk in filter(len, maps.chunks):
        pairs = Pairs(chunk)
        found[pairs.owners(pairs.places_of(keys)) + first] = True
        first += len(chunk)
    return found


def only_keys(
    maps: pa.ChunkedArray, keys: Sequence[str], spared: Mask | None = None
) -> pa.ChunkedArray:
    """The pairs with these keys, and every pair of the maps that are `spared`."""
    chunks, first = [], 0
    for chunk in filter(len, maps.chunks):
        pairs = Pairs(chunk)
        places = pairs.places_of(keys)
        if spared is not None:
            kept = np.repeat(spared[first : first + len(chunk)], np.diff(pairs.offsets))
            kept[places] = True
            places = np.flatnonzero(kept)
        chunks.append(pairs.only(places))
        first += len(chunk)
    return pa.chunked_array(chunks, ATTRIBUTES)


def with_maps(spans: pa.Table, **maps: pa.ChunkedArray) -> pa.Table:
    """Replace columns of maps, whatever form their texts had, with plain ones."""
    for name, values in maps.items():
        spans = spans.set_column(spans.schema.get_field_index(name), name, values)
    return spans


def spelled_out(spans: pa.Table) -> pa.Table:
    """The spans with plain texts in their maps, where those were dictionaries."""
    encoded = (f.name for f in spans.schema if pa.types.is_map(f.type) and f.type != ATTRIBUTES)
    return with_maps(spans, **{name: spans[name].cast(ATTRIBUTES) for name in encoded})


def events_with_keys(events: pa.ChunkedArray, keys: Sequence[str]) -> pa.ChunkedArray:
    """Every event, with only the attributes that have these keys."""
    if not pc.any(pc.greater(pc.list_value_length(events), 0)).as_py():
        return events
    chunks = []
    for chunk in events.chunks:
        flat = chunk.flatten()
        fields = {field.name: pc.struct_field(flat, field.name) for field in flat.type}
        fields["attributes"] = only_keys(pa.chunked_array([fields["attributes"]]), keys)
        fields["attributes"] = fields["attributes"].combine_chunks()
        lengths = pc.list_value_length(chunk).fill_null(0).to_numpy()
        offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
        items = pa.StructArray.from_arrays([*fields.values()], fields=[*flat.type])
        chunks.append(pa.ListArray.from_arrays(offsets, items, type=chunk.type))
    return pa.chunked_array(chunks, events.type)
