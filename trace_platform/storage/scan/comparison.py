"""What each operator of the expression tree does to a column of values."""

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.storage.scan.expressions import Operator, Scalar

_KERNELS = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
    "contains": pc.match_substring,
    "matches": lambda values, pattern: pc.match_substring_regex(values, f"^(?s:{pattern})$"),
}


def compare(values: pa.Array | pa.ChunkedArray, operator: Operator, value: Scalar) -> pa.Array:
    """For each value, whether it compares so. A null never does."""
    if operator == "exists":
        return values.is_valid()
    result = _KERNELS[operator](values, value)
    return result.fill_null(False) if result.null_count else result
