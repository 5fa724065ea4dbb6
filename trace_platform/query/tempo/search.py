"""Tempo's search, by TraceQL or by tags."""

import json
import re
import shlex
from dataclasses import dataclass
from datetime import datetime

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.query.engine import Engine
from trace_platform.query.selection import Selection
from trace_platform.query.tempo.parameters import Parameters
from trace_platform.query.tempo.tags import attribute_text
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.parser import parse
from trace_platform.query.traceql.search import MAX_SPANS_PER_SET, TraceQLSearch
from trace_platform.tables.attribute_values import Json, to_otlp_json
from trace_platform.telemetry.profile import stage

_DEFAULT_LIMIT = 20
_DEFAULT_SPANS_PER_SET = 3
_LONGEST_MILLISECONDS = 2**32 - 1
_SCOPE_PREFIX = re.compile(r"^(span|resource|event|link|instrumentation)?\.")
_TEXT_TAGS = {"name": "name", "root.name": "rootName", "root.service.name": "rootServiceName"}


@dataclass(frozen=True, kw_only=True)
class TempoSearch(TraceQLSearch):
    """A search as Tempo's clients expect it: a metrics query finds the spans that it measures."""

    overlapping: bool = True
    with_entities: bool = False

    @property
    def stage(self) -> syntax.Stage:
        body = parse(self.q).body
        if isinstance(body, syntax.Stage):
            return body
        measuring = syntax.OverTime | syntax.CompareAttributes
        stages = tuple(node.spans for node in syntax.walk(body) if isinstance(node, measuring))
        return stages[0] if len(stages) == 1 else syntax.Combination("||", stages)


def search(engine: Engine, given: Parameters) -> Json:
    if given.text("q") and given.text("tags"):
        raise InvalidInputError("Give q or tags, not both.")
    start, end = given.window(engine.clock())
    query = TempoSearch(
        q=given.text("q") or _query_of_tags(given.text("tags")),
        start=start,
        end=end,
        limit=given.count("limit", 0) or _DEFAULT_LIMIT,
        spans_per_set=given.count("spss", _DEFAULT_SPANS_PER_SET) or MAX_SPANS_PER_SET,
        selection=Selection(
            min_duration=given.text("minDuration") or None,
            max_duration=given.text("maxDuration") or None,
        ),
    )
    rows = engine.run(query).rows
    with stage("materialize"):
        columns = ["trace_id", "root_service", "root_name", "start_time", "duration_ns"]
        traces = rows.select([*columns, "span_sets"]).to_pylist()
        return {"traces": [*map(_trace, traces)], "metrics": {}}


def _query_of_tags(tags: str) -> str:
    """Each of `key=value key="a value"` must hold on some span of the trace."""
    words = shlex.shlex(tags, posix=True)
    words.whitespace_split, words.quotes, words.commenters = True, '"', ""
    try:
        pairs = [word.partition("=") for word in words]
    except ValueError as error:
        raise InvalidInputError(f'Write tags like key=value key="a value": {error}.') from None
    return " && ".join(f"{{ {_condition(key, value)} }}" for key, _, value in pairs) or "{}"


def _condition(key: str, value: str) -> str:
    if key in ("status", "status.code") and value in syntax.STATUSES:
        return f"status = {value}"
    if (key, value) == ("error", "true"):
        return "status = error"
    field = _TEXT_TAGS.get(key) or attribute_text(syntax.Attribute("unscoped", key))
    contains = f"{field} =~ {json.dumps(f'(?is).*{re.escape(value)}.*', ensure_ascii=False)}"
    if key not in _TEXT_TAGS and re.fullmatch(r"true|false|-?[0-9]{1,18}(\.[0-9]+)?", value):
        return f"{contains} || {field} = {value}"
    return contains


def _trace(row: Json) -> Json:
    """There is no `spanSet`: given that older field, Grafana shows no other set."""
    return {
        "traceID": row["trace_id"],
        "rootServiceName": row["root_service"] or "",
        "rootTraceName": row["root_name"] or "",
        "startTimeUnixNano": _nanoseconds(row["start_time"]),
        "durationMs": min(max(row["duration_ns"] or 0, 0) // 10**6, _LONGEST_MILLISECONDS),
        "spanSets": [
            {
                "spans": [*map(_span, each["spans"])],
                "matched": each["matched"],
                "attributes": _attributes(each),
            }
            for each in row["span_sets"]
        ],
    }


def _span(span: Json) -> Json:
    return {
        "spanID": span["span_id"],
        "name": span["name"] or "",
        "startTimeUnixNano": _nanoseconds(span["start_time"], span["start_time_nanos"] or 0),
        # Unsigned in Tempo's schema, so one span with a wrong clock would spoil the whole answer.
        "durationNanos": str(max(span["duration_ns"] or 0, 0)),
        "attributes": _attributes(span),
    }


def _attributes(owner: Json) -> list[Json]:
    return [
        {"key": _SCOPE_PREFIX.sub("", name), "value": to_otlp_json(text, letter) or {}}
        for (name, text), letter in zip(owner["attributes"], owner["attribute_types"], strict=True)
    ]


def _nanoseconds(moment: datetime, extra: int = 0) -> str:
    return str(times.micros(moment) * 1000 + extra)
