"""The hourly sums that each file of `gen_ai_spans` carries in its footer.

Servers keep footers in RAM, so a dashboard over weeks reads next to nothing. A file never changes,
so its sums are never out of date. They hold tokens and no prices, which apply when one asks.
"""

import base64
from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from trace_platform.tables import histogram
from trace_platform.times import HOUR

TOKENS = (
    *("input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_creation_tokens", "reasoning_tokens"),
    "cache_creation_1h_tokens",
)
DIMENSIONS = (
    *("service_name", "service_version", "deployment_environment", "operation", "provider"),
    *("model", "request_model", "response_model", "service_tier", "agent", "agent_path", "tool"),
    *("error_type", "unknown_usage"),
)
"""The columns of `gen_ai_spans` that the sums keep apart, besides the hour."""
SUMMED_FROM = (
    *("start_time", "duration_ns", "wrapper", "depth", "stated_cost_usd"),
    *(*TOKENS, "reported_input_tokens"),
)

HOURLY_CALLS_KEY = "trace_platform.hourly_calls/1"
"""In the Parquet metadata. Stored files depend on it: never change it."""
_MOST_ROWS = 4096
"""A file with more kinds of calls than this has no sums, and its rows are read."""
_PRICE_STEPS = (0, 32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""Inputs above which some model costs more. Calls on different sides of one are summed apart."""


def billed_tokens(calls: pa.Table) -> dict[str, np.ndarray]:
    """Each call's tokens by the rate that they are billed at. Unlike `TOKENS`, none overlap."""
    total, output, read, created, reasoning, for_an_hour, reported = (
        calls[name].fill_null(0).to_numpy() for name in (*TOKENS, "reported_input_tokens")
    )
    # Rows of format 1 can have cached tokens beside their input.
    total = np.where(read + created > reported, total + read + created, total)
    read = np.minimum(read, total)
    created, reasoning = np.minimum(created, total - read), np.minimum(reasoning, output)
    for_an_hour = np.minimum(for_an_hour, created)
    return {
        "billed_input": total - read - created,
        "billed_cache_read": read,
        "billed_cache_write": created - for_an_hour,
        "billed_cache_write_1h": for_an_hour,
        "billed_output": output - reasoning,
        "billed_reasoning": reasoning,
    }


def input_size(billed: Mapping[str, np.ndarray]) -> np.ndarray:
    parts = ("input", "cache_read", "cache_write", "cache_write_1h")
    return np.asarray(sum(billed[f"billed_{part}"] for part in parts))


def file_metadata(rows: pa.Table) -> dict[str, str]:
    sums = _summarize(rows.select([*DIMENSIONS, *SUMMED_FROM]))
    if len(sums) > _MOST_ROWS:
        return {}
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, sums.schema) as writer:
        writer.write_table(sums.combine_chunks())
    plain = stream.getvalue()
    packed = base64.b64encode(pa.compress(plain, "zstd", asbytes=True)).decode()
    return {HOURLY_CALLS_KEY: f"{plain.size}:{packed}"}


def summary_in(key_values: Mapping[bytes, bytes]) -> pa.Table | None:
    """A row for each hour and kind of call, without wrappers.

    It has `start_time`, `DIMENSIONS`, the histogram's measures, the sums of `TOKENS`, of
    `billed_tokens` and of `stated_cost_usd`, `unlinked`, `least_input` and `greatest_input`.
    """
    if (stored := key_values.get(HOURLY_CALLS_KEY.encode())) is None:
        return None
    size, _, packed = stored.partition(b":")
    return pa.ipc.open_stream(pa.decompress(base64.b64decode(packed), int(size), "zstd")).read_all()


def _summarize(calls: pa.Table) -> pa.Table:
    billed = billed_tokens(calls)
    size, nanos = input_size(billed), np.maximum(calls["duration_ns"].fill_null(0).to_numpy(), 0)
    sums = (
        pl.DataFrame(calls)
        .with_columns(
            **{name: pl.Series(counts) for name, counts in billed.items()},
            start_time=pl.col("start_time").dt.truncate(f"{HOUR}us"),
            size=pl.Series(size),
            nanos=pl.Series(nanos).cast(pl.Decimal(38, 0)),
            bucket=pl.Series(histogram.bucket_of(nanos)),
            price_step=pl.Series(np.searchsorted(_PRICE_STEPS, size)),
            has_tokens=pl.Series(np.any([*billed.values()], axis=0)),
            has_cost=pl.col("stated_cost_usd").is_not_null(),
        )
        .filter(~pl.col("wrapper"))
        .group_by("start_time", *DIMENSIONS, "price_step", "has_tokens", "has_cost")
        .agg(
            pl.col(*TOKENS, *billed, "stated_cost_usd").sum(),
            count=pl.len().cast(pl.Int64),
            errors=pl.col("error_type").count().cast(pl.Int64),
            unlinked=pl.col("depth").null_count().cast(pl.Int64),
            least_input=pl.col("size").min(),
            greatest_input=pl.col("size").max(),
            duration_sum_ns=pl.col("nanos").sum(),
            histogram_buckets=pl.col("bucket").sort().unique(maintain_order=True),
            histogram_counts=pl.col("bucket").sort().unique_counts(),
        )
        .with_columns(
            stated_cost_usd=pl.when("has_cost").then("stated_cost_usd"),
            histogram_scheme=pl.lit(histogram.SCHEME),
        )
        .drop("price_step", "has_tokens", "has_cost")
        .sort("start_time")
        .to_arrow(compat_level=pl.CompatLevel.oldest())
    )
    declared = {
        field.name: field.remove_metadata() for field in (*calls.schema, *histogram.MEASURES)
    }
    return sums.cast(pa.schema(declared.get(field.name, field) for field in sums.schema))
