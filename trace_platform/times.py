"""Times and durations: as users write them, and as whole microseconds since 1970 in UTC."""

import re
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from trace_platform.errors import InvalidInputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
END_OF_TIME = 2**64 // 1000 + 1
"""Later than any time that OTLP can express."""

Clock = Callable[[], datetime]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    "ns nanosecond nanoseconds": 1,
    "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond microseconds": 1000,
    "ms msec millisecond milliseconds": 1_000_000,
    "s sec secs second seconds": SECOND * 1000,
    "m min mins minute minutes": MINUTE * 1000,
    "h hr hrs hour hours": HOUR * 1000,
    "d day days": DAY * 1000,
    "w week weeks": 7 * DAY * 1000,
}
_NANOS = {name: nanos for names, nanos in _UNITS.items() for name in names.split()}
_UNIT = "|".join(sorted(_NANOS, key=len, reverse=True))
_PART = rf"([0-9]{{1,20}}(?:\.[0-9]{{1,9}})?|\.[0-9]{{1,9}})\s*({_UNIT})\s*"


def now() -> datetime:
    return datetime.now(UTC)


def elapsed() -> float:
    """Seconds on a clock that never steps, and that runs on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def micros(moment: datetime | timedelta) -> int:
    span = moment - _EPOCH if isinstance(moment, datetime) else moment
    return span // timedelta(microseconds=1)


def from_micros(count: int) -> datetime:
    return _EPOCH + timedelta(microseconds=count)


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def from_day_number(number: int) -> date:
    return _EPOCH.date() + timedelta(days=number)


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def rfc3339_nanos(nanos: int) -> str:
    seconds, fraction = divmod(nanos, 10**9)
    digits = f".{fraction:09d}".rstrip("0").rstrip(".")
    return f"{from_micros(seconds * SECOND):%Y-%m-%dT%H:%M:%S}{digits}Z"


def parse_duration_ns(text: str) -> int:
    """`250ms`, `1.2 s`, `1h30m` or `1 h 30 min`, in nanoseconds."""
    text = text.strip()
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise InvalidInputError(f"{text!r} is not a duration; write it like 250ms, 5m or 1h30m.")
    nanos = int(sum(Decimal(count) * _NANOS[unit] for count, unit in re.findall(_PART, text)))
    if nanos >= 2**63:
        raise InvalidInputError(f"The duration {text!r} is longer than the limit of 292 years.")
    return nanos


def parse_duration(text: str) -> timedelta:
    return timedelta(microseconds=parse_duration_ns(text) // 1000)


def format_duration(span: timedelta) -> str:
    """The inverse of `parse_duration`, in the largest unit that divides the duration."""
    nanos = micros(span) * 1000
    unit = next(u for u in ("d", "h", "m", "s", "ms", "us") if nanos % _NANOS[u] == 0)
    return f"{nanos // _NANOS[unit]}{unit}" if nanos else "0s"


def parse_time(text: str, at: datetime) -> datetime:
    """RFC 3339, a date (its midnight in UTC), `now`, or `now-1h`."""
    # An unescaped + in a URL arrives as a space.
    text = re.sub(r"(^now|:\d\d(?:\.\d+)?) (?=\d)", r"\1+", text.strip())
    if text == "now":
        return at
    if text.startswith(("now-", "now+")):
        offset = parse_duration(text[4:])
        return at - offset if text[3] == "-" else at + offset
    try:
        moment = datetime.fromisoformat(text.upper() + ("T00:00Z" if len(text) == 10 else ""))
        if moment.tzinfo is None:
            raise InvalidInputError(f"{text!r} has no time zone; end it with Z or like +02:00.")
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{text!r} is not a time; write it like 2025-01-31T12:00:00Z, now or now-1h."
        ) from None
