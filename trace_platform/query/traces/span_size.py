"""The limit on one span in an answer. Spans are written whole, so it bounds each step's work."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import QueryLimitError
from trace_platform.query.traces.span_columns import Attributes, Columns, columns_of, unnested
from trace_platform.storage.parquet.sizes import row_sizes
from trace_platform.storage.scan.budget import check_time
from trace_platform.tables.attribute_values import PLAIN_JSON, TYPED_JSON

MAX_SPAN_ITEMS = 1_000_000
"""Attributes, events, links and the elements of arrays and maps, all counted together."""

_JSON_STRING = r'"(?:[^"\\]|\\.)*"'


def is_over(spans: pa.Table, size: int) -> bool:
    """Whether the spans take more bytes. The first test is quick, but counts a slice's table."""
    return bool(spans.get_total_buffer_size() > size and spans.nbytes > size)


def require_writable(spans: pa.Table) -> None:
    """Raise if a span has over `MAX_SPAN_ITEMS`."""
    if not is_over(spans, MAX_SPAN_ITEMS):  # Each item takes a byte at least.
        return
    for row in np.flatnonzero(row_sizes(spans) > MAX_SPAN_ITEMS):
        check_time()
        span = columns_of(spans.slice(row, 1))
        if (count := _span_items(span)) > MAX_SPAN_ITEMS:
            trace_id, span_id = span["trace_id"][0], span["span_id"][0]
            raise QueryLimitError(
                f"Span {span_id} of trace {trace_id} has {count:,} attributes, events, links and "
                f"array elements; a lookup shows up to {MAX_SPAN_ITEMS:,} in one span. "
                "SQL can still read the trace."
            )


def _span_items(span: Columns) -> int:
    count = sum(_attribute_items(span, prefix) for prefix in ("", "resource_", "scope_"))
    for name in ("events", "links"):
        offsets, items = unnested(span[name])
        count += int(offsets[-1]) + _attribute_items(items)
    return count


def _attribute_items(rows: Columns, prefix: str = "") -> int:
    attributes = Attributes.of(rows, prefix)
    nested = attributes.texts.filter(attributes.having(PLAIN_JSON) | attributes.having(TYPED_JSON))
    commas = pc.count_substring(pc.replace_substring_regex(nested, _JSON_STRING, ""), ",")
    return len(attributes.keys) + int(commas.to_numpy().sum())
