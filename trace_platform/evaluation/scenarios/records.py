"""Scenarios, from the records of users' files."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from trace_platform import times
from trace_platform.datasets.tabular import ReadOptions, parse_timestamp, read_records
from trace_platform.datasets.tabular.columns import fold
from trace_platform.errors import InvalidInputError
from trace_platform.spans.trace_ids import parse_trace_id

MAX_ID_LENGTH = 512
_OURS = {fold(name): name for name in ("scenario_id", "scenario", "created_at")}


@dataclass(frozen=True)
class Scenario:
    """One test case for an evaluation, ready to be stored in a collection."""

    scenario_id: str
    document: str
    """A JSON object."""
    created_at: datetime | None
    trace_id: str | None = None
    """The trace that it came from."""


def read_scenarios(
    data: bytes, options: ReadOptions, id_field: str | None = None
) -> list[Scenario]:
    """A record is `{"scenario_id", "scenario", "created_at"}`, or else is itself the scenario."""
    scenarios = []
    for number, record in enumerate(read_records(data, options), 1):
        try:
            scenarios.append(_scenario(record, options, id_field))
        except InvalidInputError as error:
            raise InvalidInputError(f"Row {number}: {str(error).rstrip('.')}.") from None
    return scenarios


def _scenario(record: dict[str, Any], options: ReadOptions, id_field: str | None) -> Scenario:
    keys = {name: _key(record, name) for name in _OURS.values()}
    body = {k: v for k, v in record.items() if k not in (keys["scenario_id"], keys["created_at"])}
    if [*body] == [keys["scenario"]]:
        body = _object(*body.values())
    elif not body:
        raise InvalidInputError("there is no scenario in it")
    identity = _value(record, keys["scenario_id"])
    if id_field and (identity := _value(body, _key(body, id_field))) is None:
        raise InvalidInputError(f"it has no {id_field!r} to take its id from")
    try:
        document = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        f"{document}{identity}".encode()
    except ValueError:
        raise InvalidInputError("it holds NaN, an infinity or half a surrogate pair") from None
    created_at = _time(_value(record, keys["created_at"]), options)
    return Scenario(_id(identity, body), document, created_at, _source_trace(body))


def source_trace(document: str) -> str | None:
    """The trace that a stored scenario names as its own."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(document), dict):
            return _source_trace(body)
    return None


def _source_trace(body: dict[str, Any]) -> str | None:
    """From the scenario's own `trace_id`, so that loading and saving it again keeps the link."""
    if isinstance(given := _value(body, _key(body, "trace_id")), str):
        with suppress(InvalidInputError):
            return parse_trace_id(given)
    return None


def _key(record: dict[str, Any], name: str) -> str | None:
    """The record's own spelling of a name, such as "Scenario ID"."""
    if name in record:
        return name
    wanted = fold(name)
    return next((key for key in record if fold(key) == wanted), None)


def _value(record: dict[str, Any], key: str | None) -> Any:
    """An empty cell is no value."""
    return None if key is None or record[key] == "" else record[key]


def _object(value: Any) -> dict[str, Any]:
    if isinstance(value, str):  # A CSV cell.
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, dict):
        raise InvalidInputError("scenario must be a JSON object; give plain text another name")
    return value


def _id(given: Any, body: dict[str, Any]) -> str:
    if given is None:
        # Of the content alone, so that saving a file again, in any order, replaces its scenarios.
        return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:32]
    if type(given) not in (str, int) or len(str(given)) > MAX_ID_LENGTH:
        raise InvalidInputError(
            f"an id must be a whole number, or text of up to {MAX_ID_LENGTH} characters"
        )
    return str(given)


def _time(given: Any, options: ReadOptions) -> datetime | None:
    if given is None:
        return None
    try:
        moment = parse_timestamp(str(given), options)
    except InvalidInputError as error:
        raise InvalidInputError(f"created_at: {error}") from None
    if not 0 <= times.micros(moment) < times.END_OF_TIME:
        raise InvalidInputError("created_at must lie between the years 1970 and 2554")
    return moment
