"""`trace_summaries`: one row from each trace's spans."""

import polars as pl
import pyarrow as pa

from trace_platform.derive.engine.derivation import Derivation, Totals, link_groups
from trace_platform.derive.rollups import with_columns
from trace_platform.derive.tables.entities import (
    ENTITY_COLUMNS,
    entity_mentions,
    only_entities,
)
from trace_platform.settings import Settings
from trace_platform.tables.trace_spans import STATUS_ERROR
from trace_platform.tables.trace_summaries import TRACE_SUMMARIES

_COLUMNS = (
    *("trace_id", "span_id", "parent_span_id", "service_name", "span_name"),
    *("start_time", "start_time_nanos", "duration_ns", "status_code"),
)
_NEVER = 2**64 - 1


def _compute(spans: pa.Table, settings: Settings) -> pa.Table:
    # Unsigned, since OTLP's times run past the year 2262.
    start = pl.col("start_time").cast(pl.UInt64) * 1000 + pl.col("start_time_nanos").fill_null(
        0
    ).cast(pl.UInt64)
    # A span sent without a time starts at zero, and must not move its trace to 1970.
    timed = pl.when(start > 0).then(start)
    length = pl.col("duration_ns").fill_null(0).clip(0).cast(pl.UInt64)
    first, last_end = pl.col("start").min(), (pl.col("start") + pl.col("length")).max()
    summaries = (
        pl.DataFrame(spans.select(_COLUMNS))
        .lazy()
        .with_columns(start=timed, length=length, child=pl.col("parent_span_id").is_not_null())
        .sort("child", pl.col("start").fill_null(_NEVER), "span_id", "service_name", "span_name")
        .group_by("trace_id")
        .agg(
            start_time=(first // 1000).fill_null(0).cast(pl.Int64),
            duration_ns=(last_end - first).fill_null(pl.col("length").max()),
            error_count=(pl.col("status_code") == STATUS_ERROR).sum(),
            span_count=pl.len(),
            root_service=pl.col("service_name").first(),
            root_name=pl.col("span_name").first(),
            has_root=pl.col("child").first().not_(),
            services=pl.col("service_name").unique(),
            last_start_time=pl.col("start_time").max(),
        )
        .with_columns(pl.col("services").list.sort(), pl.col("duration_ns").clip(0, 2**63 - 1))
    )
    mentions = entity_mentions(spans, settings.entity_attributes)
    entities = (
        pl.DataFrame(mentions.append_column("trace_id", spans["trace_id"].take(mentions["row"])))
        .lazy()
        .group_by("trace_id")
        .agg(entity_ids=pl.col("entity_id").unique().sort())
    )
    joined = summaries.join(entities, "trace_id", "left")
    return joined.with_columns(pl.col("entity_ids").fill_null([])).collect().to_arrow()


def _add(so_far: pa.Table, spans: pa.Table, settings: Settings) -> pa.Table:
    """The first section that has a root names the trace. Starts count to the microsecond."""
    sections = _compute(with_columns(spans, trace_id=link_groups(spans)), settings)
    sections = sections.sort_by("trace_id").select(so_far.column_names).cast(so_far.schema)
    rows = pl.DataFrame(pa.concat_tables([so_far, sections]))
    start = pl.col("start_time").cast(pl.UInt64) * 1000
    timed, length = pl.when(start > 0).then(start), pl.col("duration_ns").cast(pl.UInt64)
    return (
        rows.sort("has_root", descending=True, maintain_order=True)
        .select(
            pl.col("error_count", "span_count").sum(),
            pl.col("root_service", "root_name", "has_root").first(),
            pl.col("services", "entity_ids").explode().drop_nulls().unique().sort().implode(),
            pl.col("last_start_time").max(),
            trace_id=pl.lit(spans["trace_id"][0].as_py()),
            start_time=(timed.min() // 1000).fill_null(0).cast(pl.Int64),
            duration_ns=((timed + length).max() - timed.min())
            .fill_null(length.max())
            .clip(0, 2**63 - 1),
        )
        .to_arrow()
    )


SUMMARIES = Derivation(
    table=TRACE_SUMMARIES,
    columns=(*_COLUMNS, *ENTITY_COLUMNS),
    compute=_compute,
    abridge=only_entities,
    totals=Totals(add=_add),
)
