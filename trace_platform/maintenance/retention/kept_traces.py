"""Keeping single traces by id. The requests are rows of `kept_traces`."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa

from trace_platform import times
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.lake import Lake
from trace_platform.query.traces.lookup import find_trace
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.scan.expressions import Expression, OneOf
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.kept_traces import KEPT_TRACES
from trace_platform.tables.trace_spans import TRACE_SPANS

_COLUMNS = ["trace_id", "kept", "changed_at", "until"]


@dataclass(frozen=True)
class Keeping:
    """Whether one trace is kept by its id, since when, and until when."""

    trace_id: str
    kept: bool = False
    changed_at: datetime | None = None
    until: datetime | None = None
    """None for a trace that is kept until it is released."""


def keep(lake: Lake, trace_id: str, period: timedelta | None = None) -> Keeping:
    """Keep a stored trace for a period from now, or until it is released."""
    trace_id, now = parse_trace_id(trace_id), lake.clock()
    if period is not None and not 0 < times.micros(period) < times.END_OF_TIME - times.micros(now):
        raise InvalidInputError("The time to keep a trace for must be above 0 and end before 2262.")
    find_trace(lake.catalog, lake.spans, trace_id)  # A mistyped id would keep nothing.
    request = _record(lake, Keeping(trace_id, True, now, now + period if period else None))
    # If retention is about to commit, it loses to this commit, looks again, and sees the request.
    # Or else it has dropped the trace a moment ago.
    lake.catalog.handle(TRACE_SPANS).commit(CommitRequest(operation="KEEP"))
    try:
        find_trace(lake.catalog, lake.spans, trace_id)
    except NotFoundError:
        release(lake, trace_id)
        raise
    return request


def release(lake: Lake, trace_id: str) -> Keeping:
    """Leave a trace to retention and the rules again."""
    trace_id = parse_trace_id(trace_id)
    lake.catalog.handle(KEPT_TRACES).refresh("commit")
    if not (current := keeping(lake, trace_id)).kept:
        return current
    return _record(lake, Keeping(trace_id, False, lake.clock()))


def keeping(lake: Lake, trace_id: str) -> Keeping:
    trace_id = parse_trace_id(trace_id)
    rows = kept_traces(lake, OneOf("trace_id", [trace_id])).to_pylist()
    return Keeping(**rows[0]) if rows else Keeping(trace_id)


def kept_traces(lake: Lake, *filters: Expression) -> pa.Table:
    """The traces that are kept now, with the fields of `Keeping`, the latest request first."""

    def read() -> pa.Table:
        snapshot = lake.catalog.snapshot(KEPT_TRACES)
        return lake.scanner.scan(snapshot, *filters, columns=[*_COLUMNS, VERSION_COLUMN])

    requests = pl.DataFrame(lake.catalog.retrying(read)).sort(VERSION_COLUMN, descending=True)
    latest = requests.unique("trace_id", keep="first", maintain_order=True)
    lasts = pl.col("until").is_null() | (pl.col("until") > lake.clock())
    schema = pa.schema(map(KEPT_TRACES.file_schema.field, _COLUMNS))
    return latest.filter(pl.col("kept") & lasts).select(_COLUMNS).to_arrow().cast(schema)


def _record(lake: Lake, request: Keeping) -> Keeping:
    lake.catalog.append(KEPT_TRACES, pa.Table.from_pylist([vars(request)], KEPT_TRACES.file_schema))
    return request
