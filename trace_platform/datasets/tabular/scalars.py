"""A column of single values brought to its type, with nothing lost on the way."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from trace_platform.datasets.tabular import dates, numbers
from trace_platform.datasets.tabular.options import ReadOptions
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats import fields

_NULL_WORDS = ("", "null", "none", "na", "n/a", "#n/a", "\\n")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_TEXT_OR_NUMBER = (str, int, float, Decimal)
_PYTHON_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_ISO_DATE = r"[12]\d{3}-\d\d-\d\d"
_FIRST_MICROSECOND, _LAST_MICROSECOND = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1


class CellError(Exception):
    """Says where a bad value is. Each enclosing level sets its own `index`, and adds to `path`."""

    def __init__(self, index: int, cause: str, path: str = "") -> None:
        super().__init__(cause)
        self.index, self.path = index, path

    def within(self, index: int, step: str) -> "CellError":
        self.index, self.path = index, step + self.path
        return self


def each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """Convert the values that are not null, and say which one fails."""
    results: list[Any] = []
    try:
        for value in values:
            results.append(None if value is None else convert(value))
    except InvalidInputError as error:
        raise CellError(len(results), str(error)) from None
    return results


def is_null_word(value: Any) -> bool:
    return type(value) is str and value.strip().lower() in _NULL_WORDS


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: pa.DataType) -> bool:
    sized = bool(types.is_fixed_size_binary(kind))
    return sized or kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def coerce(values: list[Any] | pa.Array, kind: pa.DataType, options: ReadOptions) -> pa.Array:
    """Whole columns at once where that is sure to be exact, and otherwise value by value."""
    if isinstance(values, list):
        present = set(map(type, values)) - {type(None)}
        if len(present) != 1 or (source := _PYTHON_TYPES.get(present.pop())) is None:
            return _convert_each(values, kind, options)
        try:
            values = pa.array(values, source)
        except OverflowError:
            return _convert_each(values, kind, options)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # The slow way finds the row.
        if _casts_exactly(values, kind, options):
            return _cast(values, kind, options)
    if not is_text(values.type):
        return _convert_each(to_python(values), kind, options)
    encoded = values.cast(pa.large_string()).dictionary_encode()
    try:
        return _convert_each(encoded.dictionary.to_pylist(), kind, options).take(encoded.indices)
    except CellError as error:
        raise error.within(pc.index(encoded.indices, error.index).as_py(), "") from None


def _casts_exactly(values: pa.Array, kind: pa.DataType, options: ReadOptions) -> bool:
    source = values.type
    if is_text(source) and not is_text(kind):
        pattern, texts = _usual_spelling(kind, options), values.cast(pa.large_string())
        return bool(pattern and pc.all(pc.match_substring_regex(texts, f"^{pattern}$")).as_py())
    if types.is_timestamp(source) and types.is_timestamp(kind):
        return source.tz is not None or options.timezone == "UTC"
    families = (is_text, _is_binary, types.is_integer, types.is_decimal, types.is_date)
    return bool(
        source == kind
        or any(family(source) and family(kind) for family in families)
        or (types.is_integer(source) and types.is_floating(kind))
        or (types.is_floating(source) and types.is_float64(kind))
    )


def _cast(values: pa.Array, kind: pa.DataType, options: ReadOptions) -> pa.Array:
    if options.truncate_nanoseconds and getattr(values.type, "unit", None) == "ns":
        values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond")
    if types.is_temporal(values.type):
        # Arrow holds times that no Python reader of the table could show.
        limits = pc.min_max(values.cast(pa.timestamp("us")).cast(pa.int64())).as_py().values()
        if not all(_FIRST_MICROSECOND <= (limit or 0) <= _LAST_MICROSECOND for limit in limits):
            raise pa.ArrowInvalid("outside the years 1 to 9999")
    return values.cast(kind)


def _usual_spelling(kind: pa.DataType, options: ReadOptions) -> str | None:
    """The text that Arrow is known to read just as the general readers do."""
    point = options.decimal_mark == "." or (options.decimal_mark is None and options.point_is_usual)
    if types.is_integer(kind):
        return r"-?\d+"
    if types.is_float64(kind) and point:
        return r"-?\d{1,15}(\.\d{1,99})?([eE][-+]?\d\d?)?"
    if types.is_date(kind):
        return _ISO_DATE
    if types.is_timestamp(kind):
        return _ISO_DATE + r"[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)"
    return None


def to_python(values: list[Any] | pa.Array) -> list[Any]:
    """Times go as text, which keeps their nanoseconds."""
    if isinstance(values, list):
        return values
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


def _convert_each(values: list[Any], kind: pa.DataType, options: ReadOptions) -> pa.Array:
    if is_text(kind):
        return pa.array(each(lambda value: _expect("text", value, str), values), kind)
    if _is_binary(kind):
        return pa.array(each(_binary, values), kind)
    values = [None if is_null_word(value) else value for value in values]
    texts = [value for value in values if type(value) is str]
    if types.is_boolean(kind):
        return pa.array(each(_boolean, values), kind)
    if types.is_temporal(kind):
        options = dates.with_order_of(texts, options)
        parse = dates.parse_date if types.is_date(kind) else dates.parse_timestamp

        def convert(value: Any) -> Any:
            return parse(str(_expect("a date or time", value, *_TEXT_OR_NUMBER)), options)
    else:
        options = numbers.with_mark_of(texts, options, whole=types.is_integer(kind))

        def convert(value: Any) -> Any:
            return numbers.fit(_expect("a number", value, *_TEXT_OR_NUMBER), kind, options)

    return pa.array(each(convert, values), kind)


def unexpected(wanted: str, value: Any) -> InvalidInputError:
    shown = str(value) if isinstance(value, Decimal) else fields.describe(value)
    return InvalidInputError(f"expected {wanted}, found {shown[:60]}")


def _expect(wanted: str, value: Any, *python_types: type) -> Any:
    if type(value) not in python_types:
        raise unexpected(wanted, value)
    return value


def _binary(value: Any) -> bytes:
    try:
        return value if type(value) is bytes else fields.binary(value)
    except fields.FieldError:
        raise unexpected("base64", value) from None


def _boolean(value: Any) -> bool:
    word = str(_expect("true or false", value, str, bool, int)).strip().lower()
    if word not in _TRUE + _FALSE:
        raise unexpected("true or false", value)
    return word in _TRUE
