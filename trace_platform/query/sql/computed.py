"""Columns that SQL works out as it reads, since they depend on more than what is stored."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.query.context import QueryContext


@dataclass(frozen=True, kw_only=True)
class ComputedColumn:
    """Adds a column to a derived table in SQL."""

    field: pa.Field
    needs: Sequence[str]
    """The stored columns that `compute` is given."""
    compute: Callable[[QueryContext, pa.Table], pa.Array | pa.ChunkedArray]
    data_version: Callable[[QueryContext], Hashable]
    """Of whatever else `compute` depends on, for the result cache."""


COMPUTED_COLUMNS: Mapping[str, Sequence[ComputedColumn]] = {}
"""By the name of their table."""
