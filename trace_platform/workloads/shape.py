"""The size and length of a generated lake."""

from dataclasses import dataclass
from datetime import timedelta

from trace_platform import times


@dataclass(frozen=True, kw_only=True)
class Shape:
    """Says how many spans a lake gets, over how long, and how they arrive."""

    spans: int
    """A goal: traces are whole, so the true count differs a little."""
    duration: timedelta
    streamed: bool = False
    """Appended a second at a time, as by a server, and not written in their final layout."""
    stragglers: bool = False
    """Whether some traces last minutes, and some spans arrive minutes late."""

    @property
    def length(self) -> str:
        """The duration, as `--duration` takes it."""
        units = {"d": times.DAY, "h": times.HOUR, "m": times.MINUTE, "s": times.SECOND}
        micros = times.micros(self.duration)
        return next(f"{micros // size}{unit}" for unit, size in units.items() if not micros % size)

    @property
    def step(self) -> int:
        """A dashboard's step, in microseconds."""
        return times.HOUR if self.duration >= timedelta(days=1) else times.MINUTE
