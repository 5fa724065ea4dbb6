"""Dropping rows that were sent more than once."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.tables.declaration import VERSION_COLUMN

_FEW_ROWS = 500


def collisions(rows: pa.Table, key: Sequence[str]) -> NDArray[np.intp]:
    """The rows that may share their key with another."""
    if len(rows) <= _FEW_ROWS and any(len(rows[name].unique()) == len(rows) for name in key[1:2]):
        return np.empty(0, np.intp)
    # A chance collision of hashes only costs a comparison of whole rows.
    hashes = pl.DataFrame(rows.select(key)).hash_rows()
    return np.flatnonzero(hashes.is_duplicated().to_numpy())


def distinct(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    """Each row once, as first committed. Whole rows are compared only where their keys collide."""
    suspects = collisions(rows, key)
    if not len(suspects):
        return rows
    if VERSION_COLUMN in rows.column_names:
        versions = rows[VERSION_COLUMN].take(suspects).to_numpy()
        suspects = suspects[np.argsort(versions, kind="stable")]
    compared = pa.schema(
        field.with_type(_without_maps(field.type))
        for field in rows.schema
        if field.name != VERSION_COLUMN
    )
    frame = pl.DataFrame(rows.select(compared.names).take(suspects).cast(compared))
    first = frame.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    keep = np.ones(len(rows), dtype=bool)
    keep[suspects[~first]] = False
    return rows.filter(keep)


def _without_maps(kind: pa.DataType) -> pa.DataType:
    """Maps as lists of pairs, in which order and repeated keys count."""
    if pa.types.is_map(kind):
        return pa.list_(_without_maps(pa.struct([kind.key_field, kind.item_field])))
    if pa.types.is_list(kind):
        return pa.list_(_without_maps(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_maps(field.type)) for field in kind])
    return kind
