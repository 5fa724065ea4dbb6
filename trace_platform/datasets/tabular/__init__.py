"""Users' rows and records, from the files that they really have."""

from trace_platform.datasets.tabular.dates import parse_timestamp
from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.datasets.tabular.reading import read_records, read_rows

__all__ = ["ReadOptions", "parse_timestamp", "read_records", "read_rows"]
