"""`trace_dispatch`: a row for each trace and each entity that it names."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.derivation import Derivation, Sparse
from trace_platform.derive.entities import ENTITY_COLUMNS, entity_mentions, traces_with_entities
from trace_platform.settings import Settings
from trace_platform.tables.trace_dispatch import TRACE_DISPATCH

_COLUMNS = ("trace_id", "start_time", "duration_ns")


def _compute(spans: pa.Table, settings: Settings) -> pa.Table:
    if not len(mentions := entity_mentions(spans, settings.entity_attributes)):
        return TRACE_DISPATCH.file_schema.empty_table()
    traces = spans["trace_id"].take(mentions["row"])
    pairs = pl.DataFrame(pa.table({"trace_id": traces, "entity_id": mentions["entity_id"]}))
    theirs = spans.select(_COLUMNS).filter(pc.is_in(spans["trace_id"], traces.unique()))
    start = pl.col("start_time").cast(pl.Int64)
    return (
        pl.DataFrame(theirs)
        .lazy()
        .group_by("trace_id")
        .agg(
            span_count=pl.len(),
            # A span sent without a time starts at zero, and must not move its trace to 1970.
            start_time=pl.when(start > 0).then(start).min().fill_null(0),
            last_start_time=start.max(),
            end_time=(start + pl.col("duration_ns").fill_null(0).clip(0) // 1000).max(),
        )
        .join(pairs.lazy().unique(), "trace_id")
        .collect()
        .to_arrow()
    )


DISPATCH = Derivation(
    table=TRACE_DISPATCH,
    columns=(*_COLUMNS, *ENTITY_COLUMNS),
    compute=_compute,
    sparse=Sparse(columns=ENTITY_COLUMNS, marked=traces_with_entities),
)
