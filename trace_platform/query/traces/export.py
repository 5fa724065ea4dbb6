"""Whole traces as OTLP requests that any receiver takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.otlp import resource_spans
from trace_platform.tables.attribute_values import Json

MAX_TRACES = 10_000
"""The most that one request may export."""
_REQUEST_BYTES = 4 * 2**20


def requests_of(traces: Sequence[Trace]) -> Iterator[Json]:
    """One OTLP/JSON request for each trace, or several for a large one."""
    if traces:
        spans = pa.concat_tables(trace.spans for trace in traces)
        for piece in _pieces(spans.combine_chunks()):
            yield from _by_trace(piece)


def _pieces(spans: pa.Table) -> Iterator[pa.Table]:
    """Small enough for any receiver, and for `ingest`'s limit on a record."""
    if len(spans) == 1 or spans.nbytes <= _REQUEST_BYTES:
        yield spans
        return
    ends = pc.run_end_encode(spans["trace_id"].combine_chunks()).run_ends
    cut = ends[len(ends) // 2 - 1].as_py() if len(ends) > 1 else len(spans) // 2
    yield from _pieces(spans.slice(0, cut))
    yield from _pieces(spans.slice(cut))


def _by_trace(spans: pa.Table) -> Iterator[Json]:
    """Converting many traces together and then parting them is far quicker than one by one."""
    requests: dict[str, list[Json]] = {id_: [] for id_ in spans["trace_id"].unique().to_pylist()}
    for resource in resource_spans(spans):
        scopes = defaultdict[str, list[Json]](list)
        for scope in resource["scopeSpans"]:
            for trace_id, its_spans in groupby(scope["spans"], itemgetter("traceId")):
                scopes[trace_id].append(scope | {"spans": [*its_spans]})
        for trace_id, its_scopes in scopes.items():
            requests[trace_id].append(resource | {"scopeSpans": its_scopes})
    return ({"resourceSpans": resources} for resources in requests.values())
