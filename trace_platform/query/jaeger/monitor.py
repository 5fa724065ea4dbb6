"""The series of Jaeger's Monitor tab, from the span statistics."""

import math
from collections import defaultdict
from datetime import timedelta

from trace_platform import times
from trace_platform.errors import InvalidInputError, NotFoundError
from trace_platform.query.engine import Engine
from trace_platform.query.jaeger.parameters import MILLISECOND, Parameters, moment
from trace_platform.query.selection import Selection
from trace_platform.query.stats.series import require_few_rows
from trace_platform.query.stats.spans import SpanStats
from trace_platform.tables.attribute_values import Json

MIN_STEP = times.MINUTE
_FAMILIES = {
    "latencies": ("latencies", "A quantile of latency, in milliseconds"),
    "calls": ("call_rate", "Calls a second"),
    "errors": ("error_rate", "The share of calls that failed"),
}
# The tab asks for these together, so one cached answer serves all its charts.
_USUAL_PERCENTILES = (50.0, 75.0, 95.0)
_LABELS = ("service_name", "operation")


def metric_family(engine: Engine, family: str, given: Parameters) -> Json:
    if family not in _FAMILIES:
        raise NotFoundError(f"The metrics are {', '.join(_FAMILIES)} and minstep.")
    if not given.every("service"):
        raise InvalidInputError("The parameter service is required.")
    percent = _percent(given) if family == "latencies" else _USUAL_PERCENTILES[0]
    by_operation = (given.text("groupByOperation") or "").lower() in ("true", "t", "1")
    labels = _LABELS[: 1 + by_operation]
    asked = min(max((given.whole("step") or 0) * MILLISECOND, MIN_STEP), 365 * times.DAY)
    step = -(-asked // MIN_STEP) * MIN_STEP
    start, end = (times.micros(moment(t)) for t in given.window(engine.clock(), times.HOUR))
    query = SpanStats(
        start=moment(start // step * step),
        end=moment(end),
        step=timedelta(microseconds=step),
        group_by=labels,
        percentiles=tuple(sorted({*_USUAL_PERCENTILES, percent})),
        selection=Selection(
            service=given.every("service"), kind=given.every("spanKind") or ("server",)
        ),
    )
    series: dict[tuple[str, ...], dict[int, Json]] = defaultdict(dict)
    for row in engine.run(query).rows.to_pylist():
        names = tuple("(other)" if row[label] is None else row[label] for label in labels)
        series[names][times.micros(row["time"])] = row
    buckets = [(at, min(at + step, end)) for at in range(start // step * step, end, step)]
    require_few_rows(len(series) * len(buckets), engine.settings)

    def point(row: Json | None, first: int, last: int) -> Json:
        value: float | str = 0.0 if family == "calls" else "NaN"
        if row and family == "calls":
            value = row["count"] * times.SECOND / (last - first)
        elif row and family == "errors":
            value = row["errors"] / row["count"]
        elif row:
            value = row[f"p{percent:g}_ns"] / 1e6
        return {"gaugeValue": {"doubleValue": value}, "timestamp": times.rfc3339(moment(last))}

    suffix, meaning = _FAMILIES[family]
    return {
        "name": f"service_{'operation_' * by_operation}{suffix}",
        "type": "GAUGE",
        "help": meaning,
        "metrics": [
            {
                "labels": [{"name": n, "value": v} for n, v in zip(labels, names, strict=True)],
                "metricPoints": [point(rows.get(first), first, last) for first, last in buckets],
            }
            for names, rows in sorted(series.items())
        ],
    }


def _percent(given: Parameters) -> float:
    try:
        quantile = float(given.text("quantile") or "")
    except ValueError:
        quantile = math.nan
    if not 0 < quantile <= 1:
        raise InvalidInputError("quantile must be a number above 0 and at most 1.")
    return max(round(quantile * 100, 3), 0.001)
