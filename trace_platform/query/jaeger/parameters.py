"""Reading the query parameters of Jaeger's API. As in Jaeger, an empty one is as good as none."""

import re
from collections.abc import Iterable
from datetime import datetime

from trace_platform import times
from trace_platform.errors import InvalidInputError

MILLISECOND = 1000


class Parameters:
    """The query parameters of one request to Jaeger's API, by name."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            if value:
                self._values.setdefault(_key(name), []).append(value)

    def every(self, name: str) -> tuple[str, ...]:
        return tuple(self._values.get(_key(name), ()))

    def text(self, *names: str) -> str | None:
        """The first value under any of these names."""
        return next((value for name in names for value in self.every(name)), None)

    def whole(self, *names: str) -> int | None:
        if (text := self.text(*names)) is None:
            return None
        if not re.fullmatch("-?[0-9]{1,19}", text):
            raise InvalidInputError(f"{names[0]} must be a whole number, not {text[:80]!r}.")
        return int(text)

    def window(self, now: datetime, lookback: int) -> tuple[int, int]:
        """From `endTs` and `lookback`, which are milliseconds, to microseconds."""
        end, length = self.whole("endTs"), self.whole("lookback")
        end = times.micros(now) if end is None else end * MILLISECOND
        return end - (lookback if length is None else length * MILLISECOND), end


def moment(micros: int) -> datetime:
    """The nearest time that a span can have."""
    return times.from_micros(min(max(micros, 0), times.END_OF_TIME))


def _key(name: str) -> str:
    """Names come in camel case and in snake case."""
    return name.replace("_", "").lower()
