"""Dropping rows that were sent more than once."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from trace_platform.storage.parquet.sizes import row_sizes, runs
from trace_platform.tables.declaration import VERSION_COLUMN

_FEW_ROWS = 500
_HASHED_BYTES = 16 * 2**20
_SEEDS = (1, 2)


def collisions(rows: pa.Table, key: Sequence[str]) -> NDArray[np.intp]:
    """The rows that may share their key with another."""
    if len(rows) <= _FEW_ROWS and any(len(rows[name].unique()) == len(rows) for name in key[1:2]):
        return np.empty(0, np.intp)
    # A chance collision of hashes only costs a comparison of whole rows.
    return np.flatnonzero(key_hashes(rows, key).is_duplicated().to_numpy())


def key_hashes(rows: pa.Table, key: Sequence[str]) -> pl.Series:
    return pl.DataFrame(rows.select(key)).hash_rows()


def distinct(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    """Each row once, as first committed. Whole rows are compared only where their keys collide."""
    suspects = collisions(rows, key)
    if not len(suspects):
        return rows
    suspected = np.zeros(len(rows), dtype=bool)
    suspected[suspects] = True
    pieces = runs(row_sizes(rows), _HASHED_BYTES)
    hashed = [digests(rows[r.start : r.stop], suspected[r.start : r.stop]) for r in pieces]
    return first_copies(rows, np.concatenate(hashed))


def digests(rows: pa.Table, chosen: ArrayLike) -> NDArray[np.uint64]:
    """128 bits for each chosen row, of all its columns but its version. Zeros for the others."""
    result = np.zeros((len(rows), len(_SEEDS)), np.uint64)
    if (mask := np.asarray(chosen)).any():
        compared = pa.schema(
            field.with_type(_without_maps(field.type))
            for field in rows.schema
            if field.name != VERSION_COLUMN
        )
        whole = pl.DataFrame(rows.select(compared.names).filter(mask).cast(compared)).to_struct()
        result[mask] = np.column_stack([whole.hash(seed).to_numpy() for seed in _SEEDS])
    return result


def first_copies(rows: pa.Table, hashed: NDArray[np.uint64]) -> pa.Table:
    """Of rows with equal `digests`, only the one that was committed first."""
    suspects = np.flatnonzero(hashed.any(axis=1))
    if VERSION_COLUMN in rows.column_names:
        versions = rows[VERSION_COLUMN].take(suspects).to_numpy()
        suspects = suspects[np.argsort(versions, kind="stable")]
    keep = np.ones(len(rows), dtype=bool)
    keep[suspects[~is_first(hashed[suspects])]] = False
    return rows if keep.all() else rows.filter(keep)


def is_first(hashed: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """For each of some `digests`, whether no equal one comes before it."""
    return pl.DataFrame(hashed, orient="row").to_struct().is_first_distinct().to_numpy()


def _without_maps(kind: pa.DataType) -> pa.DataType:
    """Maps as lists of pairs, in which order and repeated keys count."""
    if pa.types.is_map(kind):
        return pa.list_(_without_maps(pa.struct([kind.key_field, kind.item_field])))
    if pa.types.is_list(kind):
        return pa.list_(_without_maps(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_maps(field.type)) for field in kind])
    return kind
