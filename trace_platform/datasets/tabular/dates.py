"""Dates and times as people and programs spell them."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from trace_platform.datasets.tabular.options import DEFAULTS, EpochUnit, ReadOptions
from trace_platform.errors import InvalidInputError
from trace_platform.ingest.formats.fields import describe

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|,? (?:at )?)(?P<hour>\d\d?)(?::|(?<=t\d\d))(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,18}))?)? ?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?)?"
    r"(?: utc| ?\[[-+/\w]+\])?)?"
)
_DATES = (
    r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    r"(?P<y>(?:19|20|21)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    r"(?P<a>\d\d?)[-/.] ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{4}|\d\d)",
    rf"{_DAY}\.?[- /]?(?P<name>[a-z]+)\.?,?[- /]?(?P<y>\d{{4}}|\d\d)",
    rf"(?P<name>[a-z]+)\.?[- ]{_DAY},?[- ](?P<y>\d{{4}})",
)
_SPELLINGS = [re.compile(_WEEKDAY + spelling + _TIME, re.ASCII) for spelling in _DATES]
_YEAR_LAST = re.compile(r"\s*(?:[A-Za-z]+\.?,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?\d{4}")
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?")
_MICROSECONDS: dict[EpochUnit, Decimal] = {
    "s": Decimal(10**6),
    "ms": Decimal(1000),
    "us": Decimal(1),
    "ns": Decimal("0.001"),
}
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.combine(date(1899, 12, 30), time())


def parse_timestamp(text: str, options: ReadOptions = DEFAULTS) -> datetime:
    """The instant in UTC. Raises InvalidInputError where reading it would take a guess."""
    moment = _as_written(text, options)
    if moment.tzinfo is None:
        zone = UTC if options.timezone == "UTC" else ZoneInfo(options.timezone)
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise InvalidInputError(
                f"{moment:%Y-%m-%d %H:%M} falls in a clock change in {options.timezone}: "
                "write it with its offset"
            )
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise InvalidInputError(f"{moment.isoformat()} is outside the years 1 to 9999") from None


def parse_date(text: str, options: ReadOptions) -> date:
    if (moment := _as_written(text, options)).time() != time():
        raise InvalidInputError(f"{moment.isoformat()} has a time of day, which a date would lose")
    return moment.date()


def with_order_of(texts: Iterable[str], options: ReadOptions) -> ReadOptions:
    """A column's 25/02/2024 settles its 01/02/2024, unless another of its dates disagrees."""
    if options.date_order is not None:
        return options
    pairs = [(int(found[1]), int(found[2])) for found in map(_YEAR_LAST.match, texts) if found]
    day_first = any(first > 12 for first, _ in pairs)
    month_first = any(second > 12 for _, second in pairs)
    if day_first == month_first:
        return options
    return replace(options, date_order="dmy" if day_first else "mdy")


def _as_written(text: str, options: ReadOptions) -> datetime:
    """Naive unless the text has an offset or counts from the Unix epoch."""
    plain = " ".join(text.lower().replace("\N{MINUS SIGN}", "-").split())
    is_number = _NUMBER.fullmatch(plain)
    try:
        if not (is_number and options.epoch_unit):
            for spelling in _SPELLINGS:
                if found := spelling.fullmatch(plain):
                    parts = found.groupdict()
                    day = _date(parts, text, options)
                    return datetime.combine(day, _time(parts, text, options))
        if is_number:
            return _from_number(Decimal(plain), text, options)
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"{describe(text)} is not a real date or time: {error}") from None
    raise InvalidInputError(
        f"{describe(text)} is not a date or time: write it as 2024-02-01 or 2024-02-01T09:30:00Z"
    )


def _date(parts: dict[str, str], text: str, options: ReadOptions) -> date:
    if "a" in parts:
        order = _order(parts, text, options)
        parts = dict(zip(order, (parts["a"], parts["b"], parts["c"]), strict=True))
    if "name" in parts and parts["name"] not in _MONTHS:
        raise ValueError("the month has no such name in English")
    year = int(parts["y"])
    if len(parts["y"]) <= 2:
        year += 2000 if year < 69 else 1900
    month = _MONTHS[parts["name"]] if "name" in parts else int(parts["m"])
    return date(year, month, int(parts["d"]))


def _order(parts: dict[str, str], text: str, options: ReadOptions) -> str:
    if options.date_order:
        return options.date_order
    if len(parts["c"]) == 2:
        raise InvalidInputError(
            f"{describe(text)} is ambiguous, since its year has two digits: "
            "set date_order to dmy, mdy or ymd"
        )
    first, second = int(parts["a"]), int(parts["b"])
    if first != second and max(first, second) <= 12:
        raise InvalidInputError(
            f"{describe(text)} is ambiguous, since the day or the month may come first: "
            "set date_order to dmy or mdy"
        )
    return "dmy" if first > 12 else "mdy"


def _time(parts: dict[str, str], text: str, options: ReadOptions) -> time:
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if parts["half"]:
        if hour > 12:
            raise ValueError("with AM or PM the hour is at most 12")
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    zone: tzinfo | None = UTC if parts["utc"] else None
    if parts["sign"]:
        offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
        zone = timezone(-offset if parts["sign"] == "-" else offset)
    microseconds = Decimal(f"0.{parts['fraction'] or 0}") * 10**6
    return time(hour, minute, second, _whole(microseconds, text, options), zone)


def _from_number(number: Decimal, text: str, options: ReadOptions) -> datetime:
    if options.epoch_unit == "excel":
        # A spreadsheet's fraction of a day is only good to the millisecond.
        return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    # At most one unit puts a number between the years 2001 and 2099.
    likely = (unit for unit, scale in _MICROSECONDS.items() if 1e15 <= number * scale < 4.1e15)
    inferred = next(likely, None)
    if (unit := options.epoch_unit or inferred) is None:
        raise InvalidInputError(
            f"{describe(text)} is ambiguous as a time: set epoch_unit to s, ms, us or ns "
            "since 1970, or to excel for a spreadsheet's days"
        )
    return _UNIX_EPOCH + timedelta(microseconds=_whole(number * _MICROSECONDS[unit], text, options))


def _whole(microseconds: Decimal, text: str, options: ReadOptions) -> int:
    whole = math.floor(microseconds)
    if whole != microseconds and not options.truncate_nanoseconds:
        raise InvalidInputError(
            f"{describe(text)} is finer than a microsecond: set truncate_nanoseconds to cut it"
        )
    return whole
