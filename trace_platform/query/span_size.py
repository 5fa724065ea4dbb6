"""The limit on one span in an answer. Spans are written whole, so it bounds each step's work."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.errors import QueryLimitError
from trace_platform.query.span_columns import Attributes, Columns, columns_of, pieces, unnested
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
    for piece in pieces(spans):
        counts = _span_items(columns_of(piece))
        if (most := counts.max()) > MAX_SPAN_ITEMS:
            trace_id, span_id = (piece[name][counts.argmax()] for name in ("trace_id", "span_id"))
            raise QueryLimitError(
                f"Span {span_id} of trace {trace_id} has {most:,} attributes, events, links and "
                f"array elements; a lookup shows up to {MAX_SPAN_ITEMS:,} in one span. "
                "SQL can still read the trace."
            )


def _span_items(spans: Columns) -> NDArray[np.int64]:
    counts = _attribute_items(spans)
    for prefix in ("resource_", "scope_"):
        counts += _attribute_items(spans, prefix)
    for name in ("events", "links"):
        offsets, items = unnested(spans[name])
        counts += np.diff(offsets)
        if counts.max() <= MAX_SPAN_ITEMS:
            counts += _sums(_attribute_items(items), offsets)
    return counts


def _attribute_items(rows: Columns, prefix: str = "") -> NDArray[np.int64]:
    attributes = Attributes.of(rows, prefix)
    counts = np.diff(attributes.offsets).astype(np.int64)
    nested = (attributes.letters == ord(PLAIN_JSON)) | (attributes.letters == ord(TYPED_JSON))
    if nested.any():
        structure = pc.replace_substring_regex(attributes.texts.filter(nested), _JSON_STRING, "")
        commas = np.zeros(len(nested), np.int64)
        commas[nested] = pc.count_substring(structure, ",")
        counts += _sums(commas, attributes.offsets)
    return counts


def _sums(counts: NDArray[np.int64], offsets: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.diff(np.concatenate([[0], np.cumsum(counts)])[offsets])
