"""The stored form of an attribute's value: its text, and a letter for its type."""

import base64
import json
import math
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from trace_platform.errors import InvalidInputError

MAX_NESTING = 32

STRING, INTEGER, DOUBLE, BOOLEAN, BYTES = "s", "i", "d", "b", "y"
PLAIN_JSON, TYPED_JSON, EMPTY, ABSENT = "j", "x", "e", "n"

Json = dict[str, Any]


class _NotPlainError(Exception):
    """Plain JSON could not give this value back."""


def store_nested(value: AnyValue) -> tuple[str, str]:
    """The text and letter of an array or a map."""
    try:
        document, letter = _plain(value, 0), PLAIN_JSON
    except _NotPlainError:
        document, letter = _typed(value, 0), TYPED_JSON
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")), letter


def to_otlp_json(text: str, letter: str) -> Json | None:
    """A stored value as OTLP/JSON's AnyValue; None where the attribute had no value."""
    if letter == STRING:
        return {"stringValue": text}
    if letter == INTEGER:
        return {"intValue": text}
    if letter == BOOLEAN:
        return {"boolValue": text == "true"}
    if letter == DOUBLE:
        return _double(float(text))
    if letter == BYTES:
        return {"bytesValue": text}
    if letter == PLAIN_JSON:
        return _from_plain(json.loads(text))
    if letter == TYPED_JSON:
        return dict(json.loads(text))
    return {} if letter == EMPTY else None


def _double(number: float) -> Json:
    if math.isfinite(number):
        return {"doubleValue": number}
    return {"doubleValue": json.dumps(number)}  # "NaN", "Infinity" or "-Infinity"


def _kind(value: AnyValue, depth: int) -> str | None:
    kind = value.WhichOneof("value")
    if depth >= MAX_NESTING and kind in ("array_value", "kvlist_value"):
        raise InvalidInputError(f"an attribute nests more than {MAX_NESTING} arrays or maps deep")
    return kind


def _typed(value: AnyValue, depth: int) -> Json:
    kind = _kind(value, depth)
    match kind:
        case "array_value":
            return {
                "arrayValue": {"values": [_typed(v, depth + 1) for v in value.array_value.values]}
            }
        case "kvlist_value":
            pairs = [
                {"key": pair.key}
                | ({"value": _typed(pair.value, depth + 1)} if pair.HasField("value") else {})
                for pair in value.kvlist_value.values
            ]
            return {"kvlistValue": {"values": pairs}}
        case "bytes_value":
            return {"bytesValue": base64.b64encode(value.bytes_value).decode()}
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return _from_plain(getattr(value, kind))
    return {}


def _plain(value: AnyValue, depth: int) -> Any:
    kind = _kind(value, depth)
    match kind:
        case "array_value":
            return [_plain(item, depth + 1) for item in value.array_value.values]
        case "kvlist_value":
            pairs = value.kvlist_value.values
            mapping = {
                pair.key: _plain(pair.value, depth + 1) for pair in pairs if pair.HasField("value")
            }
            if len(mapping) != len(pairs):
                raise _NotPlainError
            return mapping
        case "bytes_value":
            raise _NotPlainError
        case "double_value" if not math.isfinite(value.double_value):
            raise _NotPlainError
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return getattr(value, kind)
    return None


def _from_plain(item: Any) -> Json:
    match item:
        case str():
            return {"stringValue": item}
        case bool():
            return {"boolValue": item}
        case int():
            return {"intValue": str(item)}
        case float():
            return _double(item)
        case list():
            return {"arrayValue": {"values": [_from_plain(element) for element in item]}}
        case dict():
            pairs = [{"key": key, "value": _from_plain(value)} for key, value in item.items()]
            return {"kvlistValue": {"values": pairs}}
    return {}
