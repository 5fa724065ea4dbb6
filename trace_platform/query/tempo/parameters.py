"""Reading the query parameters of Tempo's API. An empty one is as good as none."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal

from trace_platform import times
from trace_platform.errors import InvalidInputError

Time = datetime | str | None

_SECONDS = re.compile(r"[0-9]{1,10}(\.[0-9]{1,20})?")
_NANOSECONDS = re.compile("[0-9]{18,19}")


class Parameters:
    """The query parameters of one request to Tempo's API, by name."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def text(self, *names: str) -> str:
        """The first value under any of these names, or else an empty text."""
        return next(filter(None, (self._values.get(name, "").strip() for name in names)), "")

    def count(self, name: str, default: int) -> int:
        if not (text := self.text(name)):
            return default
        if not re.fullmatch("[0-9]{1,18}", text):
            raise InvalidInputError(f"{name} must be a whole number, not {text[:80]!r}.")
        return int(text)

    def window(self, now: datetime) -> tuple[Time, Time]:
        """From `start` and `end`, or from `since`. Whatever is left out gets the usual default."""
        start, end = self._time("start"), self._time("end")
        if start is None and (since := self.text("since")):
            last = times.parse_time(end, now) if isinstance(end, str) else end or now
            return last - times.parse_duration(since), last
        return start, end

    def step(self) -> timedelta | str:
        text = self.text("step") or "0"
        return times.parse_duration(f"{text}s" if _SECONDS.fullmatch(text) else text) or "auto"

    def _time(self, name: str) -> Time:
        text = self.text(name)
        if text in ("", "0"):
            return None
        if _SECONDS.fullmatch(text):
            return times.from_micros(int(Decimal(text) * 10**6))
        if _NANOSECONDS.fullmatch(text):
            return times.from_micros(int(text) // 1000)
        if text.isdigit():
            raise InvalidInputError(
                f"{name} must be in seconds or nanoseconds since 1970, or RFC 3339; "
                f"{text[:80]} has {len(text)} digits."
            )
        return text
