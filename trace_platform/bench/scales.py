"""How much data a run prepares, and how long it measures."""

from dataclasses import dataclass, replace
from datetime import timedelta

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.workloads.shape import Shape


@dataclass(frozen=True, kw_only=True)
class Effort:
    """Says how many samples each scenario takes, and how much data it makes for itself.

    The defaults are those of every scale but `smoke`.
    """

    pool_traces: int = 6000
    """Generated traces, which are then multiplied."""
    lookups: int = 300
    queries: int = 20
    """Samples of a dashboard or search."""
    starts: int = 3
    """Samples that each need a new process."""
    row_seconds: float = 12
    """A row stops early at this age, and reports the samples that it has."""
    peer_seconds: float = 3
    """The same for one peer on one layout."""
    small_files: int = 300
    ingest_spans: int = 500_000
    llm_calls: int = 50_000
    copies: int = 24
    """Of the recording, for the questions of an incident."""
    writer_seconds: float = 15
    live_seconds: float = 65
    """A whole period between two runs of derive, and the next run."""
    mixed_seconds: float = 30
    past_commits: tuple[int, int] = (30, 3000)
    """A short history and a long one."""
    racing_writers: tuple[int, ...] = (1, 16, 64)


@dataclass(frozen=True)
class Scale:
    """A named size of run, as `--scale` chooses it: the data, and the effort of measuring."""

    name: str
    shape: Shape
    effort: Effort = Effort()

    def resized(self, *, spans: int | None, duration: timedelta | None) -> "Scale":
        """With another duration alone, the rate of spans stays."""
        duration = self.shape.duration if duration is None else duration
        shape = replace(self.shape, duration=duration)
        unit = times.MINUTE if shape.streamed else times.HOUR
        if not timedelta(0) < duration <= timedelta(days=365) or times.micros(duration) % unit:
            word = "minutes" if shape.streamed else "hours"
            raise InvalidInputError(
                f"The duration of `{self.name}` must be whole {word}, up to 365 days."
            )
        if spans is None:
            spans = round(self.shape.spans * (duration / self.shape.duration))
        if spans < 1000:
            raise InvalidInputError(f"A benchmark needs 1,000 spans or more, not {spans:,}.")
        return replace(self, shape=replace(shape, spans=spans))


_QUICK = Effort(
    pool_traces=400,
    lookups=12,
    queries=3,
    starts=1,
    row_seconds=1,
    peer_seconds=0.1,
    small_files=12,
    ingest_spans=10_000,
    llm_calls=500,
    copies=2,
    writer_seconds=1,
    live_seconds=1,
    mixed_seconds=1,
    past_commits=(3, 30),
    racing_writers=(1, 3),
)
_LONG = Effort(row_seconds=30, mixed_seconds=1800, past_commits=(30, 86_400))
_FORTNIGHT = timedelta(days=14)

SCALES = {
    scale.name: scale
    for scale in (
        Scale("smoke", Shape(spans=20_000, duration=timedelta(hours=6)), _QUICK),
        Scale("standard", Shape(spans=5_000_000, duration=_FORTNIGHT)),
        Scale("large", Shape(spans=50_000_000, duration=_FORTNIGHT), _LONG),
        Scale(
            "dense",
            Shape(spans=36_000_000, duration=timedelta(hours=1), streamed=True, stragglers=True),
            Effort(row_seconds=30),
        ),
    )
}
