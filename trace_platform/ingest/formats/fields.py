"""Single JSON values read as the type that a format expects, with errors that say where."""

import base64
import contextlib
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import orjson
import pyarrow as pa

from trace_platform.errors import InvalidInputError

INT32 = range(-(2**31), 2**31)
INT64 = range(-(2**63), 2**63)
UINT32 = range(2**32)
UINT64 = range(2**64)
TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
# No id has this length, so the decoder rejects and counts the one span that carries it.
UNUSABLE_ID = b"\0"

_HEX_ID = re.compile(r"(?:0[xX])?([0-9a-fA-F]+)")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_URL_SAFE = str.maketrans("-_", "+/")
_MAX_PLACE_STEPS = 12


class FieldError(InvalidInputError):
    """A wrong value. Each enclosing level adds its step to the place as the error rises."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self._cause = cause
        self._steps: list[str] = []

    def under(self, step: str | int) -> "FieldError":
        is_name = isinstance(step, str) and step.isidentifier() and len(step) < 60
        self._steps.insert(0, f".{step}" if is_name else f"[{describe(step)}]")
        return self

    def __str__(self) -> str:
        place = "".join(self._steps[:_MAX_PLACE_STEPS]).removeprefix(".")
        if len(self._steps) > _MAX_PLACE_STEPS:
            place += "…"
        return f"{place or 'The document'}: {self._cause}"


def unexpected(wanted: str, value: Any) -> FieldError:
    return FieldError(f"expected {wanted}, found {describe(value)}")


def describe(value: Any) -> str:
    """A short, escaped rendering that is safe to print."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    shown = "null" if value is None else repr(value)
    return shown if len(shown) <= 60 else shown[:59] + "…"


def field(holder: dict[str, Any], key: str, read: Callable[[Any], Any], default: Any = None) -> Any:
    """`read(holder[key])`, or the default where the key is absent or null."""
    value = holder.get(key)
    if value is None:
        return default
    try:
        return read(value)
    except FieldError as error:
        raise error.under(key) from None


def each(items: Any, read: Callable[[dict[str, Any]], Any]) -> list[Any]:
    """`read` applied to every object of an array."""
    results = []
    for index, item in enumerate(array(items)):
        try:
            results.append(read(mapping(item)))
        except FieldError as error:
            raise error.under(index) from None
    return results


def mapping(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise unexpected("an object", value)
    return value


def array(value: Any) -> list[Any]:
    if type(value) is not list:
        raise unexpected("an array", value)
    return value


def text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) in (int, float, bool):
        return any_text(value)
    raise unexpected("text", value)


def any_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if type(value) is str:
        return value
    if type(value) in (int, float):
        return repr(value)
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError as error:
        raise FieldError(f"the value cannot be kept as text: {error}") from None


def boolean(value: Any) -> bool:
    if type(value) is bool:
        return value
    if type(value) is str and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if type(value) is int and value in (0, 1):
        return value == 1
    raise unexpected("true or false", value)


def integer(value: Any, allowed: range) -> int:
    if type(value) is int:
        number = value
    elif type(value) is str and len(value) <= 20 and value.isdecimal():
        number = int(value)
    elif (joined := _join_halves(value, signed=allowed.start < 0)) is not None:
        number = joined
    else:
        exact = _decimal(value)
        if exact is None or exact != exact.to_integral_value():
            raise unexpected("a whole number", value)
        number = int(exact)
    if number not in allowed:
        raise unexpected(f"a number from {allowed.start} to {allowed.stop - 1}", value)
    return number


def _join_halves(value: Any, *, signed: bool) -> int | None:
    """JavaScript's Long, which is written as `{"low", "high"}` unless it is converted first."""
    if type(value) is not dict or not all(type(value.get(key)) is int for key in ("low", "high")):
        return None
    low, high = value["low"], value["high"]
    if not all(half in INT32 or half in UINT32 for half in (low, high)):
        return None
    bits = (high % 2**32).to_bytes(4) + (low % 2**32).to_bytes(4)
    return int.from_bytes(bits, signed=signed and value.get("unsigned") is not True)


def count(value: Any) -> int:
    """A count of dropped things. One out of range becomes the nearest that is within it."""
    exact = value if type(value) is int else _decimal(value)
    return min(max(integer(value, INT64) if exact is None else round(exact), 0), UINT32.stop - 1)


def unix_nanoseconds(value: Any) -> int:
    """Also from JavaScript's `[seconds, nanoseconds]`, and from ISO 8601 with an offset."""
    try:
        return integer(value, UINT64)
    except FieldError:
        if type(value) is list and [type(part) for part in value] == [int, int]:
            nanoseconds = value[0] * 10**9 + value[1]
        elif (exact := _decimal(value)) is not None:
            nanoseconds = round(exact)
        elif (parsed := _iso_nanoseconds(value)) is not None:
            nanoseconds = parsed
        else:
            raise
    return integer(nanoseconds, UINT64)


def _iso_nanoseconds(value: Any) -> int | None:
    if type(value) is str:
        with contextlib.suppress(pa.ArrowInvalid):
            return int(pa.scalar(value).cast(pa.timestamp("ns", "UTC")).value)
    return None


def microseconds_as_nanoseconds(value: Any) -> int:
    if type(value) is int:
        nanoseconds = value * 1000
    elif (joined := _join_halves(value, signed=True)) is not None:
        nanoseconds = joined * 1000
    elif (exact := _decimal(value)) is not None:
        nanoseconds = round(exact * 1000)
    else:
        raise unexpected("a number of microseconds", value)
    if nanoseconds not in INT64:
        raise unexpected("microseconds within 292 years", value)
    return nanoseconds


def _decimal(value: Any) -> Decimal | None:
    """A float goes by its shortest spelling, which is what its sender wrote."""
    if type(value) in (str, float, int):
        with contextlib.suppress(InvalidOperation):
            exact = Decimal(str(value))
            if exact.is_finite() and exact.adjusted() < 40:
                return exact
    return None


def double(value: Any) -> float:
    if type(value) in (float, int, str):
        with contextlib.suppress(ValueError, OverflowError):
            return float(value)
    raise unexpected("a number", value)


def binary(value: Any) -> bytes:
    if type(value) is str:
        with contextlib.suppress(ValueError):
            digits = value.rstrip("=").translate(_URL_SAFE)
            return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    raise unexpected("base64", value)


def identifier(value: Any, size: int) -> bytes:
    """Hex, padded or not, or else base64. Never raises: see UNUSABLE_ID."""
    if value is None or value == "":
        return b""
    if type(value) is not str:
        return UNUSABLE_ID
    value = value.strip()
    if match := _HEX_ID.fullmatch(value):
        digits = match[1].zfill(2 * size)
        return bytes.fromhex(digits) if len(digits) == 2 * size else UNUSABLE_ID
    if size == TRACE_ID_BYTES and _UUID.fullmatch(value):
        return bytes.fromhex(value.replace("-", ""))
    try:
        return binary(value) or UNUSABLE_ID
    except FieldError:
        return UNUSABLE_ID
