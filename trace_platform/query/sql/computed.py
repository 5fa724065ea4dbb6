"""Columns that SQL works out as it reads, since they depend on more than what is stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.query import prices
from trace_platform.settings import Settings
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS


@dataclass(frozen=True, kw_only=True)
class ComputedColumn:
    """Adds a column to a derived table in SQL."""

    field: pa.Field
    needs: Sequence[str]
    """The stored columns that `compute` is given."""
    compute: Callable[[pa.Table, Settings], pa.Array | pa.ChunkedArray]
    """From those and the settings alone, since answers are cached by the tables' versions."""


COMPUTED_COLUMNS: Mapping[str, Sequence[ComputedColumn]] = {
    GEN_AI_SPANS.name: [
        ComputedColumn(
            field=pa.field("cost_usd", pa.float64()),
            needs=prices.PRICED_BY,
            compute=lambda rows, settings: prices.costs(rows, settings.model_prices),
        )
    ]
}
"""By the name of their table."""
