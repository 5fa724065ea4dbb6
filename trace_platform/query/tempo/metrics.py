"""TraceQL metrics in Tempo's documents, over a range of steps or for one instant."""

from datetime import datetime

from trace_platform import times
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer
from trace_platform.query.render import non_finite_as_text
from trace_platform.query.tempo.parameters import Parameters
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.metrics.query import MAX_EXEMPLARS, TraceQLMetrics
from trace_platform.tables.attribute_values import Json, to_otlp_json
from trace_platform.telemetry.profile import stage

_DEFAULT_EXEMPLARS = 100


def over_range(engine: Engine, given: Parameters) -> Json:
    start, end = given.window(engine.clock())
    exemplars = min(given.count("exemplars", _DEFAULT_EXEMPLARS), MAX_EXEMPLARS)
    query = TraceQLMetrics(
        q=given.text("q", "query"), start=start, end=end, step=given.step(), exemplars=exemplars
    )
    answer = engine.run(query)
    with stage("materialize"):
        stamps = [*map(_milliseconds, answer.metadata["times"])]
        series = [
            {
                "labels": _labels(row, query),
                "samples": [
                    {"timestampMs": stamp, "value": non_finite_as_text(value)}
                    for stamp, value in zip(stamps, row["values"], strict=True)
                    if value is not None
                ],
                "exemplars": [*map(_exemplar, row["exemplars"])],
            }
            for row in answer.rows.to_pylist()
        ]
    return {"series": series, "metrics": {}, **_status(answer)}


def at_instant(engine: Engine, given: Parameters) -> Json:
    start, end = given.window(engine.clock())
    query = TraceQLMetrics(q=given.text("q", "query"), start=start, end=end)
    answer = engine.run(query)
    series = [
        {"labels": _labels(row, query), "value": non_finite_as_text(row["values"][0])}
        for row in answer.rows.to_pylist()
        if row["values"][0] is not None
    ]
    return {"series": series, "metrics": {}, **_status(answer)}


def _status(answer: Answer) -> Json:
    causes = {
        "thinned": "retention has left only the traces that were kept",
        "late_spans": "spans that were sent after retention ran are not counted",
    }
    sentences = [
        f"From {gaps[0]['start']} to {gaps[-1]['end']}, {cause}."
        for name, cause in causes.items()
        if (gaps := answer.metadata.get(name))
    ]
    return {"status": "PARTIAL", "message": " ".join(sentences)} if sentences else {}


def _labels(series: Json, query: TraceQLMetrics) -> list[Json]:
    """Grafana names a series by its labels, so one that has none gets its function's name."""
    if not series["labels"]:
        nodes = syntax.walk(query.metric)
        functions = (node.function for node in nodes if isinstance(node, syntax.OverTime))
        return [_text_label("__name__", next(functions, "value"))]
    return [
        _text_label(key, "nil")
        if text is None
        else {"key": key, "value": to_otlp_json(text, letter) or {}}
        for (key, text), letter in zip(series["labels"], series["label_types"], strict=True)
    ]


def _exemplar(exemplar: Json) -> Json:
    return {
        "labels": [
            _text_label("trace:id", exemplar["trace_id"]),
            _text_label("span:id", exemplar["span_id"]),
        ],
        "value": non_finite_as_text(exemplar["value"]),
        "timestampMs": _milliseconds(exemplar["time"]),
    }


def _text_label(key: str, text: str) -> Json:
    return {"key": key, "value": {"stringValue": text}}


def _milliseconds(moment: datetime) -> str:
    return str(times.micros(moment) // 1000)
