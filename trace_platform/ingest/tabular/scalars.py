"""A column of single values brought to its type, with nothing lost on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats import fields
from trace_platform.ingest.tabular import dates, numbers
from trace_platform.ingest.tabular.options import ReadOptions

NULL_WORDS = ("", "null", "none", "na", "n/a", "#n/a", "\\n")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
_PYTHON_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_ISO_DATE = r"[12]\d{3}-\d\d-\d\d"
_FIRST_MICROSECOND, _LAST_MICROSECOND = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1


@dataclass(frozen=True, slots=True)
class Dialect:
    """`point_is_usual` is false for CSV with a separator that leaves the comma free."""

    options: ReadOptions
    point_is_usual: bool = True


class CellError(Exception):
    """A bad value. Each enclosing level turns `index` into its own, and adds to `path`."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index
        self.path = ""

    def within(self, index: int, step: str) -> "CellError":
        self.index, self.path = index, step + self.path
        return self


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_binary(kind: pa.DataType) -> bool:
    tests = (types.is_binary, types.is_large_binary, types.is_binary_view)
    return any(test(kind) for test in (*tests, types.is_fixed_size_binary))


def coerce(values: list[Any] | pa.Array, kind: pa.DataType, dialect: Dialect) -> pa.Array:
    """Whole columns at once where that is sure to be exact, and otherwise value by value."""
    if isinstance(values, list):
        present = set(map(type, values)) - {type(None)}
        if len(present) != 1 or (source := _PYTHON_TYPES.get(present.pop())) is None:
            return _convert_each(values, kind, dialect)
        try:
            values = pa.array(values, source)
        except OverflowError:
            return _convert_each(values, kind, dialect)
    try:
        if (result := _cast(values, kind, dialect)) is not None:
            return result
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass  # Going value by value finds the row.
    if not is_text(values.type):
        return _convert_each(to_python(values), kind, dialect)
    encoded = values.cast(pa.large_string()).dictionary_encode()
    try:
        return _convert_each(encoded.dictionary.to_pylist(), kind, dialect).take(encoded.indices)
    except CellError as error:
        raise error.within(pc.index(encoded.indices, error.index).as_py(), "") from None


def _cast(values: pa.Array, kind: pa.DataType, dialect: Dialect) -> pa.Array | None:
    source, options = values.type, dialect.options
    if is_text(source) and not is_text(kind):
        values = values.cast(pa.large_string())
        pattern = _usual_spelling(kind, dialect)
        if not (pattern and pc.all(pc.match_substring_regex(values, f"^{pattern}$")).as_py()):
            return None
    elif types.is_timestamp(source) and types.is_timestamp(kind):
        if source.tz is None and options.timezone != "UTC":
            return None
        if source.unit == "ns" and options.truncate_nanoseconds:
            values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond")
        return _within_years(values.cast(kind))
    elif types.is_date(source) and types.is_date(kind):
        _within_years(values.cast(pa.timestamp("us")))
    elif not (
        source == kind
        or (is_text(source) and is_text(kind))
        or (_is_binary(source) and _is_binary(kind))
        or (types.is_integer(source) and (types.is_integer(kind) or types.is_floating(kind)))
        or (types.is_floating(source) and types.is_float64(kind))
        or (types.is_decimal(source) and types.is_decimal(kind))
    ):
        return None
    return values.cast(kind)


def _within_years(values: pa.Array) -> pa.Array | None:
    """Arrow holds times that no Python reader of the table could show."""
    least, most = (bound.as_py() or 0 for bound in pc.min_max(values.cast(pa.int64())).values())
    if least < _FIRST_MICROSECOND or most > _LAST_MICROSECOND:
        raise pa.ArrowInvalid("outside the years 1 to 9999")
    return values


def _usual_spelling(kind: pa.DataType, dialect: Dialect) -> str | None:
    """The text that Arrow is known to read just as the general readers do."""
    mark = dialect.options.decimal_mark
    point = mark == "." or (mark is None and dialect.point_is_usual)
    if types.is_integer(kind):
        return r"-?\d+"
    if types.is_float64(kind) and point:
        return r"-?\d{1,15}(\.\d{1,99})?([eE][-+]?\d\d?)?"
    if types.is_date(kind):
        return _ISO_DATE
    if types.is_timestamp(kind):
        return _ISO_DATE + r"[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)"
    return None


def to_python(values: pa.Array) -> list[Any]:
    """Times go as text, which keeps their nanoseconds."""
    if types.is_timestamp(values.type):
        zone = "" if values.type.tz is None else "Z"
        texts = np.datetime_as_string(values.to_numpy(zero_copy_only=False))
        return [None if text == "NaT" else f"{text}{zone}" for text in texts]
    if types.is_date(values.type):
        return to_python(values.cast(pa.timestamp("ms")))
    if types.is_integer(values.type) or types.is_floating(values.type):
        return list(values.to_pylist())
    results = []
    for index, value in enumerate(values):
        try:
            results.append(value.as_py())
        except (OverflowError, ValueError, KeyError) as error:
            raise CellError(index, f"the value cannot be read: {error!r}") from None
    return results


def _convert_each(values: list[Any], kind: pa.DataType, dialect: Dialect) -> pa.Array:
    convert = _converter(kind, [value for value in values if type(value) is str], dialect)
    null_words = () if is_text(kind) or _is_binary(kind) else NULL_WORDS
    results = []
    for index, value in enumerate(values):
        missing = value is None or (type(value) is str and value.strip().lower() in null_words)
        try:
            results.append(None if missing else convert(value))
        except InvalidInputError as error:
            raise CellError(index, str(error)) from None
    return pa.array(results, kind)


def _converter(kind: pa.DataType, texts: list[str], dialect: Dialect) -> Callable[[Any], Any]:
    if is_text(kind):
        return _text
    if _is_binary(kind):
        return _binary
    if types.is_boolean(kind):
        return _boolean
    if types.is_date(kind) or types.is_timestamp(kind):
        options = dates.with_order_of(texts, dialect.options)
        parse = dates.parse_date if types.is_date(kind) else dates.parse_timestamp
        return lambda value: parse(_time_text(value), options)
    whole = types.is_integer(kind)
    options = numbers.with_mark_of(
        texts, dialect.options, point_is_usual=dialect.point_is_usual, whole=whole
    )
    fit = _integer if whole else _float if types.is_floating(kind) else _decimal
    return lambda value: fit(_number(value, options), kind)


def unexpected(wanted: str, value: Any) -> str:
    shown = str(value) if isinstance(value, Decimal) else fields.describe(value)
    return f"expected {wanted}, found {shown[:60]}"


def _text(value: Any) -> str:
    if type(value) is not str:
        raise InvalidInputError(unexpected("text", value))
    return value


def _binary(value: Any) -> bytes:
    try:
        return value if type(value) is bytes else fields.binary(value)
    except fields.FieldError:
        raise InvalidInputError(unexpected("base64", value)) from None


def _boolean(value: Any) -> bool:
    word = str(value).strip().lower() if type(value) in (str, bool, int) else ""
    if word not in _BOOLEANS:
        raise InvalidInputError(unexpected("true or false", value))
    return _BOOLEANS[word]


def _time_text(value: Any) -> str:
    if type(value) not in (str, int, float, Decimal):
        raise InvalidInputError(unexpected("a date or time", value))
    return str(value)


def _number(value: Any, options: ReadOptions) -> Decimal | float:
    if type(value) is str:
        return numbers.parse_number(value, options)
    if type(value) not in (int, float, Decimal):
        raise InvalidInputError(unexpected("a number", value))
    return value if type(value) is float else Decimal(value)


def _lossy(number: Decimal | float, kind: pa.DataType) -> InvalidInputError:
    return InvalidInputError(f"{str(number)[:60]} does not fit {kind} without loss")


def _integer(number: Decimal | float, kind: pa.DataType) -> int:
    exact = Decimal(str(number))
    least = -(2 ** (kind.bit_width - 1)) if types.is_signed_integer(kind) else 0
    if not (exact.is_finite() and least <= exact < least + 2**kind.bit_width) or exact != int(
        exact
    ):
        raise _lossy(number, kind)
    return int(exact)


def _float(number: Decimal | float, kind: pa.DataType) -> float:
    """A fraction may round to the nearest double. Otherwise the digits must come back."""
    exact, result = Decimal(str(number)), float(number)
    if not exact.is_finite():
        return result
    with np.errstate(over="ignore"):
        stored = np.float64(result) if types.is_float64(kind) else np.float32(result)
    comes_back = Decimal(str(stored)) == exact or Decimal(float(stored)) == Decimal(number)
    rounds = (
        types.is_float64(kind) and exact.as_tuple().exponent != 0 and 0 < abs(result) < math.inf
    )
    if not (comes_back or rounds):
        raise _lossy(number, kind)
    return float(stored)


def _decimal(number: Decimal | float, kind: pa.DataType) -> Decimal:
    context = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
    try:
        result = Decimal(str(number)).quantize(Decimal(1).scaleb(-kind.scale), context=context)
    except DecimalException:
        raise _lossy(number, kind) from None
    if result.is_nan():
        raise _lossy(number, kind)
    return result
