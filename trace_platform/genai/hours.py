"""Answering for whole hours from the sums in the footers of `gen_ai_spans`, without its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.query.context import QueryContext
from trace_platform.query.prices import costs_of_sums
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import Between, Expression, any_of
from trace_platform.storage.scan.plan import prune_files
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS
from trace_platform.tables.gen_ai_summary import summary_in
from trace_platform.telemetry.profile import stage
from trace_platform.time_ranges import Range, aligned, merged, without
from trace_platform.times import HOUR

_FOOTERS_AT_ONCE = 1024


@dataclass(frozen=True)
class SummedHours:
    """What the footers tell of the stored calls in a range of time."""

    sums: pa.Table | None
    """Rows of the files' hourly sums, with `cost_usd`."""
    rest: Sequence[Range]
    """The times that they leave out: ragged edges, and hours that they cannot price exactly."""


def summed_hours(
    view: QueryContext, start: int, end: int, filters: Sequence[Expression]
) -> SummedHours:
    """The filters may test only the columns that the sums keep apart."""
    hours = aligned([(start, end)], HOUR)
    files = prune_files(view[GEN_AI_SPANS], [during(hours)]) if hours else []
    summaries, holes = list[pa.Table](), list[Range]()
    for first in range(0, len(files), _FOOTERS_AT_ONCE):
        some = files[first : first + _FOOTERS_AT_ONCE]
        for file, footer in zip(some, view.scanner.footers(GEN_AI_SPANS, some), strict=True):
            with stage("decode"):
                summary = summary_in(footer.key_values)
            if summary is None:
                earliest, latest = file.time_span(GEN_AI_SPANS)
                holes.append((earliest // HOUR * HOUR, (latest // HOUR + 1) * HOUR))
            else:
                summaries.append(summary)
    if not summaries:
        return SummedHours(None, [(start, end)])
    with stage("execute"):
        sums = filtered(pa.concat_tables(summaries).combine_chunks(), filters)
        cost, is_inexact = costs_of_sums(sums, view.settings.model_prices)
        inexact = sums["start_time"].filter(is_inexact).cast(pa.int64()).unique().to_pylist()
        hours = without(hours, merged([*holes, *((hour, hour + HOUR) for hour in inexact)]))
        sums = filtered(sums.append_column("cost_usd", cost), [during(hours)])
    return SummedHours(sums if len(sums) else None, without([(start, end)], hours))


def during(ranges: Sequence[Range]) -> Expression:
    return any_of(Between("start_time", *each) for each in ranges)
