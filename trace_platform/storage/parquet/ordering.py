"""The order in which rows go into a file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def sort_order(keys: pa.Table) -> NDArray[np.intp]:
    """The rows' numbers, ascending by each column in turn, with nulls last. Ties keep their order.

    Rows that are in order already cost one comparison each.
    """
    if _is_sorted(keys):
        return np.arange(len(keys))
    ascending = [(name, "ascending") for name in keys.column_names]
    return np.asarray(pc.sort_indices(keys, ascending).to_numpy().astype(np.intp))


def _is_sorted(keys: pa.Table) -> bool:
    tied = np.ones(max(len(keys) - 1, 0), bool)
    for values in keys.columns:
        if not tied.any():
            break
        if values.null_count or pa.types.is_floating(values.type):
            return False  # Comparisons cannot place nulls and NaNs.
        earlier, later = values[:-1], values[1:]
        if (pc.greater(earlier, later).to_numpy() & tied).any():
            return False
        tied &= pc.equal(earlier, later).to_numpy()
    return True
