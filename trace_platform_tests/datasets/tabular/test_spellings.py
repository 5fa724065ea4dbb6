import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from trace_platform.datasets.tabular import ReadOptions, parse_timestamp, read_rows
from trace_platform.errors import InvalidInputError

MOMENT = datetime(2024, 2, 13, 14, 30, tzinfo=UTC)


def column(kind, *cells, delimiter=";", **options):
    text = f"n{delimiter}v\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in cells)
    schema = pa.schema({"n": pa.int8(), "v": kind})
    return read_rows(text.encode(), schema, ReadOptions(**options))["v"].to_pylist()


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-13T14:30:00Z",
        "2024-02-13t14:30:00.000000000z",
        "2024-02-13 09:30:00-05:00",
        "2024-02-13 20:00:00 +0530",
        "2024-02-13 14:30:00 +0000 UTC",
        "2024-02-13T15:30+01:00[Europe/Paris]",
        "2024/2/13 14:30",
        "20240213T143000Z",
        "13.02.2024 14:30",
        "2/13/2024, 2:30:00\u202fPM",
        "Tue, 13 Feb 2024 14:30:00 GMT",
        "February 13th, 2024 at 2:30 pm",
        "13-Feb-24 14:30",
        "1707834600",
        "1707834600000",
        "1707834600000000000",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_timestamp(text).isoformat() == MOMENT.isoformat()
    assert column(pa.timestamp("us", "UTC"), text) == [MOMENT]


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("01/02/2024", {"date_order": "dmy"}, "2024-02-01T00:00:00"),
        ("01/02/2024", {"date_order": "mdy"}, "2024-01-02T00:00:00"),
        ("24-02-13", {"date_order": "ymd"}, "2024-02-13T00:00:00"),
        ("45335.5", {"epoch_unit": "excel"}, "2024-02-13T12:00:00"),
        ("86400", {"epoch_unit": "s"}, "1970-01-02T00:00:00"),
        ("2024-02-13T00:00:00.0000019Z", {"truncate_nanoseconds": True}, "00:00:00.000001"),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(text, option, expected):
    with pytest.raises(InvalidInputError, match=f"set {next(iter(option))}"):
        parse_timestamp(text)
    assert parse_timestamp(text, ReadOptions(**option)).isoformat().endswith(expected + "+00:00")


def test_a_time_with_no_offset_is_in_the_given_zone_unless_the_clocks_changed():
    paris = ReadOptions(timezone="Europe/Paris")
    assert parse_timestamp("2024-02-13 15:30", paris) == MOMENT
    for text in ("2024-10-27 02:30", "2024-03-31 02:30"):
        with pytest.raises(InvalidInputError, match="clock change"):
            parse_timestamp(text, paris)


@pytest.mark.parametrize(
    "text", ["", "soon", "2024-02-30", "2024-02-13 14:30 EST", "0001-01-01T00:00+05:00", "1 x 2024"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InvalidInputError):
        parse_timestamp(text)


def test_one_value_settles_its_column():
    assert column(pa.date32(), "01/02/2024", "25/02/2024")[0] == date(2024, 2, 1)
    assert column(pa.date32(), "01/02/2024", "02/25/2024")[0] == date(2024, 1, 2)
    assert column(pa.float64(), "1.234", "0,5") == [1234, 0.5]
    assert column(pa.float64(), "1.234", "0.5") == [1.234, 0.5]
    assert column(pa.float64(), "1,234", "1,234.5") == [1234, 1234.5]


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (pa.float64(), ["7", "1.234"], r"Row 2 \(line 3\).*may be 1.234 or 1234: set decimal_mark"),
        (pa.int64(), ["1.000"], "ambiguous"),
        (pa.float64(), ["0.5", "0,5"], "Row 2.*where the decimal mark is '.'"),
        (pa.date32(), ["25/02/2024", "02/25/2024", "01/02/2024"], "Row 3.*set date_order"),
        (pa.date32(), ["2024-02-13 09:00"], "time of day"),
        (pa.date32(), ["2024-02-13", "2024-02-30"], "Row 2.*not a real date"),
        (pa.int64(), ["10²"], "not a number"),
        (pa.int64(), ["0x10"], "not a number"),
        (pa.float64(), ["12 ms"], "not a number"),
        (pa.float64(), ["1e999"], "without loss"),
        (pa.float64(), ["9007199254740993"], "without loss"),
    ],
)
def test_a_guess_or_a_loss_is_refused(kind, cells, message):
    with pytest.raises(InvalidInputError, match=message):
        column(kind, *cells)


def test_between_commas_a_point_is_a_decimal_mark_unless_the_option_says_otherwise():
    assert column(pa.float64(), "1.234", delimiter=",") == [1.234]
    assert column(pa.float64(), "1.234", delimiter=",", decimal_mark=",") == [1234]
    with pytest.raises(InvalidInputError, match="ambiguous"):
        column(pa.float64(), "1,234", delimiter=",")


@pytest.mark.parametrize(
    "text",
    [
        "-1234.5",
        "-1.234,50",
        "(1,234.50)",
        "1 234,5-",
        "\u22121\u00a0234,5",
        "-1'234.5",
        "-12345E-1",
    ],
)
def test_spellings_of_one_number(text):
    assert column(pa.decimal128(6, 2), text) == [Decimal("-1234.50")]
    assert column(pa.float64(), text) == [-1234.5]


def test_words_for_nothing_truth_and_infinity():
    assert column(pa.int32(), "N/A", " ", "null", "3.0") == [None, None, None, 3]
    assert column(pa.string(), "N/A", " ", "") == ["N/A", " ", None]
    assert column(pa.bool_(), "TRUE", "no", "1") == [True, False, True]
    assert column(pa.float32(), "-Infinity") == [-math.inf]


@pytest.mark.parametrize(
    "option",
    [{"delimiter": "ab"}, {"timezone": "../x"}, {"encoding": "zlib"}, {"date_order": "dym"}],
)
def test_a_wrong_option_is_refused(option):
    with pytest.raises(InvalidInputError):
        ReadOptions(**option)
