"""`trace_dispatch`: a row for each trace and each entity that it names."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.engine.derivation import Derivation, Totals
from trace_platform.derive.tables.entities import (
    ENTITY_COLUMNS,
    entity_mentions,
    only_entities,
)
from trace_platform.settings import Settings
from trace_platform.tables.trace_dispatch import TRACE_DISPATCH

_COLUMNS = ("trace_id", "start_time", "duration_ns")


def _compute(spans: pa.Table, settings: Settings) -> pa.Table:
    if not len(mentions := entity_mentions(spans, settings.entity_attributes)):
        return TRACE_DISPATCH.file_schema.empty_table()
    traces = spans["trace_id"].take(mentions["row"])
    pairs = pl.DataFrame(pa.table({"trace_id": traces, "entity_id": mentions["entity_id"]}))
    theirs = spans.select(_COLUMNS).filter(pc.is_in(spans["trace_id"], traces.unique()))
    return _totals(theirs).join(pairs.unique(), "trace_id").to_arrow()


def _totals(spans: pa.Table) -> pl.DataFrame:
    start = pl.col("start_time").cast(pl.Int64)
    return (
        pl.DataFrame(spans)
        .group_by("trace_id")
        .agg(
            span_count=pl.len(),
            start_time=_earliest(start),
            last_start_time=start.max(),
            end_time=(start + pl.col("duration_ns").fill_null(0).clip(0) // 1000).max(),
        )
    )


def _earliest(start: pl.Expr) -> pl.Expr:
    """A span sent without a time starts at zero, and must not move its trace to 1970."""
    return pl.when(start > 0).then(start).min().fill_null(0)


def _add(so_far: pa.Table, spans: pa.Table, settings: Settings) -> pa.Table:
    """A row with an empty entity carries the totals of a trace that has named none yet."""
    new = _totals(spans.select(_COLUMNS))
    earlier = pl.DataFrame(so_far[:1].select(new.columns)).cast(new.schema)
    totals = pl.concat([earlier, new]).select(
        pl.col("trace_id").first(),
        pl.col("span_count").sum(),
        pl.col("last_start_time", "end_time").max(),
        start_time=_earliest(pl.col("start_time")),
    )
    named = entity_mentions(spans, settings.entity_attributes)["entity_id"].unique()
    entities = pl.DataFrame(
        {"entity_id": [*{"", *so_far["entity_id"].to_pylist(), *named.to_pylist()}]}
    )
    return totals.join(entities, how="cross").to_arrow()


DISPATCH = Derivation(
    table=TRACE_DISPATCH,
    columns=(*_COLUMNS, *ENTITY_COLUMNS),
    compute=_compute,
    abridge=only_entities,
    totals=Totals(add=_add, is_stored=pc.field("entity_id") != ""),
)
