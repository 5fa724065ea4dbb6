"""What callers may pass, and how it is written in a request."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import TypedDict
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from trace_platform import times
from trace_platform.errors import InvalidInputError

Time = datetime | date | str | None
"""A datetime with a zone, a date in UTC, or text such as `now-1h`."""
Duration = timedelta | str | None
"""A timedelta, or text such as `250ms`."""
Values = str | Sequence[str] | None
"""One value, or several of which any may match."""


class Window(TypedDict, total=False):
    """The times that a question is about, and whether a stale answer will do."""

    start: Time
    end: Time
    allow_stale: bool


class SpanFilters(TypedDict, total=False):
    """Chooses spans or traces. All that are given must hold."""

    start: Time
    end: Time
    service: Values
    namespace: Values
    version: Values
    instance: Values
    environment: Values
    operation: Values
    kind: Values
    status: Values
    entity: Values
    errors: bool | None
    min_duration: Duration
    max_duration: Duration
    where: Values


class Filters(SpanFilters, total=False):
    """The filters of a search or a statistic, which may also accept a stale answer."""

    allow_stale: bool


class CallFilters(Window, total=False):
    """Chooses model, agent and tool calls. All that are given must hold."""

    operation: Values
    provider: Values
    model: Values
    agent: Values
    tool: Values
    error_type: Values
    service: Values
    entity: Values
    conversation: Values
    trace_id: Values
    user: Values
    environment: Values
    exact_model: Values
    where: Values
    errors: bool | None


def query_string(arguments: Mapping[str, object]) -> dict[str, list[str]]:
    """None is left out. An empty filter is refused, since the server would take it as no filter."""
    query = {}
    for name, given in arguments.items():
        if given is None:
            continue
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        query[name] = [_text(name, value) for value in values]
        if not query[name] or "" in query[name]:
            raise InvalidInputError(f"{name} is empty. Pass None to leave it out.")
    return query


def _text(name: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case datetime() if value.tzinfo is None:
            raise InvalidInputError(f"{name} has no time zone: {value}.")
        case date():
            return value.isoformat()
        case timedelta():
            return times.format_duration(value)
    return str(value)


def segment(name: str) -> str:
    """A name as one part of a path, whatever it holds."""
    if not name:
        raise InvalidInputError("A name or id cannot be empty.")
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def name_segment(name: str) -> str:
    """As `segment`, for a dataset or a collection. A server would split its name at a slash."""
    if "/" in name:
        raise InvalidInputError(f"A name cannot have a slash, as {name[:80]!r} does.")
    return segment(name)


def json_body(document: object) -> bytes:
    """NaN is sent as it is, for the server to take or refuse, rather than turned into null."""
    try:
        return json.dumps(document, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"That cannot be sent as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)
