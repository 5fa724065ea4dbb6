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
    # Numbers are grouped several times faster than texts.
    ids = spans["trace_id"].combine_chunks().dictionary_encode()
    numbered = pl.DataFrame(with_columns(spans.select(_COLUMNS[1:]), trace=ids.indices))
    rows = numbered.with_columns(start=timed, length=length).lazy()
    totals = (
        rows.group_by("trace")
        .agg(
            start_time=(first // 1000).fill_null(0).cast(pl.Int64),
            duration_ns=(last_end - first).fill_null(pl.col("length").max()),
            error_count=(pl.col("status_code") == STATUS_ERROR).sum(),
            span_count=pl.len(),
            last_start_time=pl.col("start_time").max(),
        )
        .with_columns(pl.col("duration_ns").clip(0, 2**63 - 1))
    )
    mentions = entity_mentions(spans, settings.entity_attributes)
    entities = pl.DataFrame(with_columns(mentions, trace=ids.indices.take(mentions["row"])))
    summaries = (
        totals.join(_roots(rows), "trace")
        .join(_sorted_values(rows, "service_name", "services"), "trace")
        .join(_sorted_values(entities.lazy(), "entity_id", "entity_ids"), "trace", "left")
        .with_columns(pl.col("entity_ids").fill_null([]))
        .collect()
        .to_arrow()
    )
    return with_columns(summaries, trace_id=ids.dictionary.take(summaries["trace"]))


def _roots(rows: pl.LazyFrame) -> pl.LazyFrame:
    """For each trace, the earliest span with no parent, or else the earliest span."""
    child, start = pl.col("child"), pl.col("start").fill_null(_NEVER)
    return (
        rows.with_columns(child=pl.col("parent_span_id").is_not_null())
        .filter(child == child.min().over("trace"))
        .sort(start, "span_id", "service_name", "span_name")
        .unique("trace", keep="first")
        .select("trace", root_service="service_name", root_name="span_name", has_root=child.not_())
    )


def _sorted_values(rows: pl.LazyFrame, column: str, name: str) -> pl.LazyFrame:
    """For each trace, a list of the column's distinct values."""
    pairs = rows.select("trace", column).unique().sort(column)
    return pairs.group_by("trace").agg(pl.col(column).alias(name))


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
