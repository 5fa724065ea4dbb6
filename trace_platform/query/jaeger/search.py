"""Jaeger's searches as ours: every condition, the window too, must hold on one span."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import orjson

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.query.engine import Engine
from trace_platform.query.jaeger.parameters import Parameters, moment
from trace_platform.query.search.traces import MAX_LIMIT, Search
from trace_platform.query.selection import Selection
from trace_platform.query.traces.lookup import Trace
from trace_platform.query.traces.many import find_traces
from trace_platform.storage.scan.budget import refuse
from trace_platform.storage.scan.expressions import Attribute, Compare, Expression, Not, Or
from trace_platform.tables.trace_spans import KINDS, STATUS_ERROR, STATUSES

_DEFAULT_LIMIT = 100
_DEFAULT_LOOKBACK = 2 * times.DAY
# The tags that Jaeger shows for fields of a span.
_TEXT_FIELDS = {
    "otel.scope.name": "scope_name",
    "otel.scope.version": "scope_version",
    "otel.status_description": "status_message",
    "w3c.tracestate": "trace_state",
}
_CODED_FIELDS: dict[str, tuple[str, Sequence[str]]] = {
    "span.kind": ("span_kind", KINDS),
    "otel.status_code": ("status_code", STATUSES),
}


def v1_search(given: Parameters, now: datetime) -> Search:
    selection = Selection(
        service=given.every("service"),
        operation=given.every("operation"),
        min_duration=_duration(given.text("minDuration")),
        max_duration=_duration(given.text("maxDuration")),
        where=(*map(_plain_tag, given.every("tag")), *_json_tags(given, "tags")),
    )
    return _search(selection, given.whole("start"), given.whole("end"), given.whole("limit"), now)


def v3_search(given: Parameters, now: datetime) -> Search:
    if given.text("query.filter"):
        raise InvalidInputError("query.filter is not supported; use query.attributes.")
    selection = Selection(
        service=given.every("query.serviceName"),
        operation=given.every("query.operationName") + given.every("query.spanName"),
        min_duration=_duration(given.text("query.durationMin")),
        max_duration=_duration(given.text("query.durationMax")),
        where=tuple(_json_tags(given, "query.attributes")),
    )
    start, end = (
        times.micros(times.parse_time(text, now)) if (text := given.text(name)) else None
        for name in ("query.startTimeMin", "query.startTimeMax")
    )
    return _search(selection, start, end, given.whole("query.searchDepth", "query.numTraces"), now)


def matching_traces(engine: Engine, search: Search, columns: Sequence[str] = ()) -> list[Trace]:
    """Newest first, each with all its spans."""
    found = engine.run(search).rows
    if not columns:
        require_few_spans(engine, sum(found["span_count"].to_pylist()))
    return find_traces(engine, found["trace_id"].to_pylist(), columns)


def require_few_spans(engine: Engine, count: int) -> None:
    if count > (most := engine.settings.max_trace_spans):
        cause = f"These traces have {count:,} spans in all; the limit for an answer is {most:,}."
        refuse("max_trace_spans", cause, "Ask for fewer traces")


def _search(
    selection: Selection, start: int | None, end: int | None, limit: int | None, now: datetime
) -> Search:
    if not 0 <= (limit or 0) <= MAX_LIMIT:
        raise InvalidInputError(f"A search may ask for 1 to {MAX_LIMIT:,} traces, not {limit}.")
    end = times.micros(now) if end is None else end
    return Search(
        selection=selection,
        start=moment(end - _DEFAULT_LOOKBACK if start is None else start),
        end=moment(end + 1),  # Jaeger's end is inclusive.
        match="span",
        by_span_time=True,
        limit=limit or _DEFAULT_LIMIT,
    )


def _duration(text: str | None) -> str | None:
    """Zero means that there is no bound."""
    return text if text and times.parse_duration_ns(text) else None


def _plain_tag(text: str) -> Expression:
    key, colon, value = text.partition(":")
    if not colon:
        raise InvalidInputError(f"tag must be like key:value, not {text[:80]!r}.")
    return _tag(key, value)


def _json_tags(given: Parameters, name: str) -> Iterator[Expression]:
    for text in given.every(name):
        try:
            for key, value in orjson.loads(text).items():
                yield _tag(key, value if isinstance(value, str) else orjson.dumps(value).decode())
        except (orjson.JSONDecodeError, orjson.JSONEncodeError, AttributeError):
            raise InvalidInputError(f'{name} must be a JSON object like {{"a": "b"}}.') from None


def _tag(key: str, value: str) -> Expression:
    attribute = Attribute(key, "text", value)
    if key == "error" and value in ("true", "false"):
        failed = Or((Attribute(key, "text", "true"), Compare("status_code", "=", STATUS_ERROR)))
        return failed if value == "true" else Not(failed)
    if key in _TEXT_FIELDS:
        return Or((attribute, Compare(_TEXT_FIELDS[key], "=", value)))
    column, names = _CODED_FIELDS.get(key, ("", ()))
    if value.lower() in names:
        return Or((attribute, Compare(column, "=", names.index(value.lower()))))
    return attribute
