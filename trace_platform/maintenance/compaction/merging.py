"""What a rewrite does with rows that agree on their table's key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.rollups import add_up
from trace_platform.spans import duplicates
from trace_platform.tables.declaration import VERSION_COLUMN, Merge, Table


def merged(table: Table, rows: pa.Table) -> pa.Table:
    key = [name for name in table.maintenance.key if name != table.partition_column]
    match table.maintenance.merge:
        case Merge.KEEP:
            return rows
        case Merge.DISTINCT:
            return duplicates.distinct(rows, key)
        case Merge.SUM:
            return add_up(table, rows)
        case Merge.LATEST:
            return _latest(rows, key)


def _latest(rows: pa.Table, key: list[str]) -> pa.Table:
    """Among rows of one commit, the last in its file wins."""
    order = pc.sort_indices(rows[VERSION_COLUMN])
    keys = rows.select(key).take(order).append_column("\0row", order)
    last = keys.group_by(key, use_threads=False).aggregate([("\0row", "last")])["\0row_last"]
    return rows if len(last) == len(rows) else rows.take(np.sort(last.to_numpy()))
