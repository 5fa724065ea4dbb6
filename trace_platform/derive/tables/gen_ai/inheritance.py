"""Giving each call the attributes of its ancestors, so that cost can be told by any of them."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.abridging import Pairs
from trace_platform.derive.tables.gen_ai.forest import Forest, Mask
from trace_platform.derive.tables.gen_ai.vocabulary import is_content_key
from trace_platform.tables.attribute_values import STRING
from trace_platform.tables.gen_ai_spans import MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES
from trace_platform.tables.trace_spans import ATTRIBUTES

MAX_NESTED_AGENTS = 64
"""A call counts toward this many of the agents above it, the nearest."""

_Columns = tuple[pa.Array, pa.Array]
"""Attribute maps, and the letters that give their values' types."""


def without_long_values(maps: pa.ChunkedArray, spared: Sequence[str] = ()) -> pa.ChunkedArray:
    """Long values become null, unless their keys are among those spared.

    The texts given may be dictionaries. Those returned are plain.
    """
    chunks, kept = [], pa.array(spared, pa.string())
    for chunk in filter(len, maps.chunks):
        pairs = Pairs(chunk)
        values, dropped = pairs.values, pairs.are_longer(MAX_ATTRIBUTE_BYTES)
        if len(long := np.flatnonzero(dropped)):
            dropped[long] = ~pc.is_in(pairs.keys.take(long).cast(pa.string()), kept).to_numpy(False)
            values = values.take(pa.array(np.arange(len(values)), mask=dropped))
        keys, values = pairs.keys.cast(pa.string()), values.cast(pa.string())
        chunks.append(pa.MapArray.from_arrays(pairs.offsets, keys, values, type=ATTRIBUTES))
    return pa.chunked_array(chunks, ATTRIBUTES)


def inherited_attributes(
    maps: pa.ChunkedArray, letters: pa.ChunkedArray, forest: Forest, calls: Mask
) -> _Columns:
    """For each call, every key that it or an ancestor has, with the value of the nearest."""
    pairs = maps.cast(pa.list_(maps.type.field(0)))
    flat, owners = pc.list_flatten(pairs), pc.list_parent_indices(pairs).to_numpy()
    keys = pc.struct_field(flat, 0).combine_chunks().dictionary_encode()
    is_content = np.array([*map(is_content_key, keys.dictionary.to_pylist())], bool)
    codes = keys.indices.to_numpy()
    needed = _leading_to(calls, forest)
    own = pl.DataFrame({"span": owners, "key": codes}).with_row_index("pair")
    own = own.filter(pl.Series(~is_content[codes] & needed[owners]))
    # Of a key that a span has twice, the last counts.
    entries = own.unique(["span", "key"], keep="last", maintain_order=True)

    far = np.where(needed, forest.parents, -1)
    while (far >= 0).any():  # Each turn doubles how far up every span has looked.
        links = pl.DataFrame({"heir": np.flatnonzero(far >= 0), "span": far[far >= 0]})
        handed = links.join(entries, on="span", maintain_order="left_right")
        handed = handed.select("pair", span="heir", key="key")
        entries = pl.concat([entries, handed]).unique(
            ["span", "key"], keep="first", maintain_order=True
        )
        if np.bincount(entries["span"].to_numpy(), minlength=1).max() > MAX_ATTRIBUTES:
            entries = entries.filter(pl.int_range(pl.len()).over("span") < MAX_ATTRIBUTES)
        far = np.append(far, -1)[far]

    entries = entries.filter(pl.Series(calls[entries["span"].to_numpy()]))
    entries = entries.sort("span", maintain_order=True)
    chosen = entries["pair"].to_numpy().astype(np.int64)
    offsets = _offsets(np.bincount(entries["span"].to_numpy(), minlength=len(calls))[calls])
    values = pc.struct_field(flat, 1).combine_chunks()
    is_long = pc.greater(pc.binary_length(values), MAX_ATTRIBUTE_BYTES).fill_null(True)
    values = values.take(pa.array(chosen, mask=is_long.to_numpy(zero_copy_only=False)[chosen]))
    kinds = _letter_of_each_pair(letters, owners)[chosen]
    return (
        pa.MapArray.from_arrays(
            offsets, keys.take(chosen).dictionary_decode(), values, type=maps.type
        ),
        pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(kinds)),
    )


def agent_paths(agents: pa.ChunkedArray, forest: Forest) -> pa.Array:
    """For each span, the distinct agents from the root down to it, or null if there are none."""
    names = agents.combine_chunks().dictionary_encode()
    codes, inherited = (
        names.indices.fill_null(-1).to_numpy(),
        forest.nearest(np.asarray(agents.is_valid())),
    )
    # Frameworks stamp an agent on each of its spans. Only where it changes is there work to do.
    above = np.append(codes, -1)[np.append(inherited, -1)[forest.parents]]
    changes = (codes >= 0) & (codes != above)
    among, changed_to = forest.among(changes), codes[changes].tolist()
    paths: list[tuple[int, ...]] = [()] * (len(changed_to) + 1)
    for at in np.argsort(among.depths(), kind="stable").tolist():
        outer = (code for code in paths[among.parents[at]] if code != changed_to[at])
        paths[at] = (*outer, changed_to[at])[-MAX_NESTED_AGENTS:]
    numbered = pa.array(paths, pa.list_(pa.int32()))
    named = pa.ListArray.from_arrays(numbered.offsets, names.dictionary.take(numbered.values))
    sources = forest.nearest(changes)
    return named.take(pa.array((np.cumsum(changes) - 1)[sources], mask=sources < 0))


def _leading_to(calls: Mask, forest: Forest) -> Mask:
    """The calls and their ancestors."""
    reached, far = np.append(calls, False), np.append(forest.parents, -1)
    while far.max() >= 0:
        reached[far[reached]] = True
        far = far[far]
    return reached[:-1]


def _letter_of_each_pair(letters: pa.ChunkedArray, owners: np.ndarray) -> np.ndarray:
    """A value without a letter, which another tool wrote, is a string."""
    _, offsets, data = (
        letters.fill_null("").combine_chunks().take(pa.arange(0, len(letters))).buffers()
    )
    starts = np.frombuffer(offsets, np.int32, len(letters) + 1)
    at = starts[owners] + np.arange(len(owners)) - np.searchsorted(owners, owners)
    present = at < starts[owners + 1]
    kinds = np.full(len(owners), ord(STRING), np.uint8)
    kinds[present] = np.frombuffer(data or b"", np.uint8)[at[present]]
    return kinds


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(lengths)).astype(np.int32)
