"""Numbers as people and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa

from trace_platform.datasets.tabular.options import DecimalMark, ReadOptions
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe

_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)


def _spelling(mark: str, other: str) -> re.Pattern[str]:
    in_threes = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '])\d{{3}}(?:(?P=gap)\d{{3}})*"
    in_lakhs = rf"[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>\d+|{in_threes}|{in_lakhs}|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,4}})?",
        re.ASCII,
    )


_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {
    ".": _spelling(".", ","),
    ",": _spelling(",", "."),
}


def fit(value: str | float | Decimal, kind: pa.DataType, options: ReadOptions) -> float | Decimal:
    """A number, or its text, as a value of a numeric type. Any loss is refused."""
    number = _parse(value, options) if isinstance(value, str) else value
    exact = Decimal(str(number))
    if pa.types.is_floating(kind):
        is_double = kind.bit_width == 64
        with np.errstate(over="ignore"):
            stored = np.float64(exact) if is_double else np.float32(exact)
        # A fraction may round to the nearest double. Otherwise the digits must come back.
        rounds = is_double and exact.as_tuple().exponent != 0 and 0 < abs(float(stored)) < math.inf
        if rounds or exact.is_nan() or Decimal(str(stored)) == exact or float(stored) == number:
            return float(stored)
    elif exact.is_finite() and pa.types.is_integer(kind):
        least = -(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
        if least <= exact < least + 2**kind.bit_width and exact == int(exact):
            return int(exact)
    elif exact.is_finite():
        context = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
        with suppress(DecimalException):
            return exact.quantize(Decimal(1).scaleb(-kind.scale), context=context)
    raise InvalidInputError(f"{str(number)[:60]} does not fit {kind} without loss")


def _parse(text: str, options: ReadOptions) -> Decimal:
    readings = _readings(text)
    if not readings:
        raise InvalidInputError(f"{describe(text)} is not a number")
    if options.decimal_mark is None:
        if len(readings) == 2 and str(readings["."]) != str(readings[","]):
            raise InvalidInputError(
                f"{describe(text)} is ambiguous, and may be {readings['.']} or {readings[',']}: "
                "set decimal_mark to '.' or ','"
            )
        return next(iter(readings.values()))
    if options.decimal_mark not in readings:
        raise InvalidInputError(
            f"{describe(text)} is not a number where the decimal mark is {options.decimal_mark!r}"
        )
    return readings[options.decimal_mark]


def with_mark_of(texts: Iterable[str], options: ReadOptions, *, whole: bool) -> ReadOptions:
    """A column's 0,5 settles its 1.234. Failing that, the kind of file may settle it."""
    if options.decimal_mark is not None:
        return options
    has_comma = False
    for text in texts:
        has_comma = has_comma or "," in text
        if len(readings := _readings(text)) == 1:
            return replace(options, decimal_mark=next(iter(readings)))
    if options.point_is_usual and (whole or not has_comma):
        return replace(options, decimal_mark=".")
    return options


def _readings(text: str) -> dict[DecimalMark, Decimal]:
    """The text's value under each decimal mark that can read it."""
    plain = _plain(text)
    if _NOT_FINITE.fullmatch(plain):
        return dict.fromkeys(_SPELLINGS, Decimal(plain))
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if found := spelling.fullmatch(plain):
            whole = re.sub(r"\D", "", found["whole"])
            fraction, exponent = found["fraction"] or "", found["exponent"] or ""
            readings[mark] = Decimal(f"{found['sign']}0{whole}.{fraction}{exponent}")
    return readings


def _plain(text: str) -> str:
    """In ASCII, with an accountant's (5) and 5- as -5."""
    plain = text.strip()
    if not plain.isascii():
        # Only full-width forms and spaces are folded: 10² is not 102.
        plain = "".join(
            unicodedata.normalize("NFKC", char)
            if unicodedata.decomposition(char).startswith(("<wide>", "<noBreak>", "<compat> 0020"))
            else char
            for char in plain.translate(_SIGNS)
        )
    if plain.startswith("(") and plain.endswith(")"):
        return "-" + plain[1:-1]
    return "-" + plain[:-1] if plain.endswith("-") else plain
