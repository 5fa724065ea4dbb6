"""Cutting attribute maps down to the keys that matter, so that prompts are not held in memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def only_keys(
    maps: pa.ChunkedArray, keys: Sequence[str], valueless: Sequence[str] = ()
) -> pa.ChunkedArray:
    """The pairs with these keys. Keys that are only in `valueless` are kept with a null value."""
    valued, kept = pa.array(keys, pa.string()), pa.array([*keys, *valueless], pa.string())
    chunks = []
    for chunk in maps.chunks:
        pairs = chunk.cast(pa.list_(chunk.type.field(0)))
        flat = pairs.flatten()
        at = pc.indices_nonzero(pc.is_in(flat.field(0), kept))
        names, owners = flat.field(0).take(at), pc.list_parent_indices(pairs).take(at).to_numpy()
        values = flat.field(1).take(pc.if_else(pc.is_in(names, valued), at, None))
        offsets = np.searchsorted(owners, np.arange(len(chunk) + 1)).astype(np.int32)
        chunks.append(pa.MapArray.from_arrays(offsets, names, values, type=chunk.type))
    return pa.chunked_array(chunks, maps.type)


def events_with_keys(events: pa.ChunkedArray, keys: Sequence[str]) -> pa.ChunkedArray:
    """Every event, with only the attributes that have these keys."""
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
