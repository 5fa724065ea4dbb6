"""Histograms of durations, which merge by adding counts and give percentiles to within 1%.

Scheme 1: bucket 0 holds durations of zero or less. Bucket b holds those above 1.02^(b-2) and up to
1.02^(b-1) nanoseconds, and stands for the value that is within 0.99% of both ends.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trace_platform.tables.declaration import column

SCHEME = 1
BUCKETS = 2208
"""Enough for every 64-bit duration."""
_GROWTH = 1.02

MEASURES = (
    column("count", pa.int64(), "How many."),
    column("errors", pa.int64(), "How many of them failed."),
    column("duration_sum_ns", pa.decimal128(38, 0), "Their durations, with negative ones as zero."),
    column(
        "histogram_scheme",
        pa.int32(),
        "1: bucket 0 is zero, and bucket b is above 1.02^(b-2) and up to 1.02^(b-1) nanoseconds.",
    ),
    column("histogram_buckets", pa.list_(pa.int32()), "The buckets that are not empty, in order."),
    column("histogram_counts", pa.list_(pa.int64()), "The count in each of those buckets."),
)
"""The columns that a rollup adds up. Every other column of a rollup is part of its key."""


def bucket_of(durations: NDArray[np.int64]) -> NDArray[np.int32]:
    exponents = np.ceil(np.log(np.maximum(durations, 1)) / np.log(_GROWTH))
    return np.where(durations > 0, exponents + 1, 0).astype(np.int32)


def value_of(buckets: NDArray[np.integer]) -> NDArray[np.float64]:
    return np.where(buckets > 0, 2 * _GROWTH ** (buckets - 1.0) / (_GROWTH + 1), 0.0)
