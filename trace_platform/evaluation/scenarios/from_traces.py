"""Scenarios made from traces: what the application was asked, and what it answered."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import orjson

from trace_platform.evaluation.scenarios.records import Scenario
from trace_platform.evaluation.scores.queries import Scores
from trace_platform.genai.calls import CallFilter
from trace_platform.genai.spans import GenAiSpans
from trace_platform.query.engine import Engine
from trace_platform.query.render import json_bytes, json_rows
from trace_platform.tables.attribute_values import Json

_TRACES_AT_ONCE = 50
_PAGE_ROWS = 1000
_NESTED_JSON = ("arguments", "response", "result")
"""The fields of a tool's call and of its answer, which libraries send as JSON within a string."""


def scenarios_of(engine: Engine, trace_ids: Sequence[str]) -> list[Scenario]:
    """One for each trace that recorded an input, with the trace's id as its own."""
    scenarios = []
    for first in range(0, len(trace_ids), _TRACES_AT_ONCE):
        ids = tuple(trace_ids[first : first + _TRACES_AT_ONCE])
        calls, scores = _by_trace(_calls(engine, ids)), _by_trace(_scores(engine, ids))
        for trace_id in ids:
            if body := _exchange(calls[trace_id]):
                judged = [
                    {name: score[name] for name in ("name", "value", "comment")}
                    for score in scores[trace_id]
                ]
                document = {"trace_id": trace_id, **body, "scores": judged}
                text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
                began = datetime.fromisoformat(calls[trace_id][0]["start_time"])
                scenarios.append(Scenario(trace_id, text, began, trace_id))
    return scenarios


def _calls(engine: Engine, ids: tuple[str, ...]) -> Iterator[Json]:
    chosen, cursor = CallFilter(trace_id=ids), None
    while True:
        answer = engine.run(
            GenAiSpans(
                calls=chosen, content=True, newest_first=False, limit=_PAGE_ROWS, cursor=cursor
            )
        )
        yield from json.loads(json_bytes(json_rows(answer.rows)))
        if not (cursor := answer.metadata["next_cursor"]):
            return


def _scores(engine: Engine, ids: tuple[str, ...]) -> Iterator[Json]:
    cursor = None
    while True:
        answer = engine.run(Scores(trace_ids=ids, limit=_PAGE_ROWS, cursor=cursor))
        yield from json.loads(json_bytes(json_rows(answer.rows)))
        if not (cursor := answer.metadata["next_cursor"]):
            return


def _by_trace(rows: Iterator[Json]) -> dict[str, list[Json]]:
    found = defaultdict(list)
    for row in rows:
        found[row["trace_id"]].append(row)
    return found


def _exchange(calls: Sequence[Json]) -> Json:
    """The first input and the last output. Messages are preferred to a step's plain input."""

    def first(*columns: str, among: Sequence[Json] = calls) -> Json:
        return next(({name: call[name]} for name in columns for call in among if call[name]), {})

    steps = [call for call in calls if call["operation"] != "execute_tool"]
    if not (asked := first("input_messages", "input", among=steps)):
        return {}
    answered = first("output_messages", "output", among=sorted(steps, key=_end, reverse=True))
    exchange = {
        name: _messages(value) if name.endswith("_messages") else _parsed(value)
        for name, value in (asked | answered).items()
    }
    context = ("conversation_id", "agent", "model", "system_instructions")
    return {name: value for each in context for name, value in first(each).items()} | exchange


def _end(call: Json) -> tuple[datetime, int]:
    """Of calls that end together, the outer one has the last word."""
    length = timedelta(microseconds=(call["duration_ns"] or 0) // 1000)
    return datetime.fromisoformat(call["start_time"]) + length, -(call["depth"] or 0)


def _messages(messages: list[Any]) -> list[Any]:
    for message in messages:
        parts = message.get("parts") if isinstance(message, dict) else None
        for part in parts if isinstance(parts, list) else ():
            if isinstance(part, dict):
                part.update({name: _parsed(part[name]) for name in _NESTED_JSON if name in part})
    return messages


def _parsed(value: Any) -> Any:
    """A text that holds a JSON object or array, as that. Anything else stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            # orjson refuses NaN and half surrogates, and json keeps every digit of an integer.
            if isinstance(orjson.loads(value), dict | list):
                return json.loads(value)
    return value
