"""The right answers to the benchmark's questions, and the checks against them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trace_platform.errors import PlatformError

PAGE = 20
QUANTILES = (50, 95, 99)
FINE_GROWTH = 1.001
"""True percentiles are known to within this factor, which keeps their memory bounded."""
_TOLERANCE = 0.01 + (FINE_GROWTH - 1)

SpanFacts = tuple[str, int, int, str, Sequence[str]]
"""A span's id, start and duration in nanoseconds, name, and attribute keys."""
SearchKind = Literal[
    "newest",
    "service",
    "errors",
    "rare",
    "common",
    "substring",
    "comparison",
    "long_span",
    "absent_service",
]


class WrongAnswerError(PlatformError):
    """Reports an answer that differs from the truth. Its timing means nothing, so the run ends."""


@dataclass(frozen=True)
class Probe:
    """A trace to look up, with a digest of the spans that must come back."""

    trace_id: str
    start: int
    digest: str

    def check(self, spans: Iterable[SpanFacts]) -> None:
        if digest(found := list(spans)) != self.digest:
            raise WrongAnswerError(
                f"Trace {self.trace_id} came back wrong, with {len(found)} spans."
            )


@dataclass(frozen=True)
class Bucket:
    """The figures of one step of time in a dashboard."""

    count: int
    errors: int
    percentiles: tuple[float, ...] = ()


@dataclass(frozen=True)
class Dashboard:
    """The true dashboard of one service, or of all, against which an answer is checked."""

    service: str | None
    buckets: Mapping[int, Bucket]
    """By start time. None is empty."""

    def check(self, answer: Mapping[int, Bucket]) -> None:
        """Counts must be exact, and the percentiles that are given must be within 1%."""
        for time in sorted({*self.buckets, *answer}):
            got, true = (each.get(time, Bucket(0, 0)) for each in (answer, self.buckets))
            pairs = zip(got.percentiles, true.percentiles, strict=False)
            if (got.count, got.errors) != (true.count, true.errors) or any(
                abs(value - exact) > _TOLERANCE * exact + 1 for value, exact in pairs
            ):
                raise WrongAnswerError(f"A dashboard gave {got} at {time} µs, not {true}.")


@dataclass(frozen=True)
class ExpectedSearch:
    """A search to run, with the first page that it must give."""

    kind: SearchKind
    key: str
    """Of the attribute, if one is tested."""
    value: str
    """What the attribute, the service's name or the duration in seconds is compared with."""
    matches: int = 0
    distinct_values: int = 0
    """For `substring`: the sum of the key's distinct values in each piece of the workload."""
    page: tuple[str, ...] = ()
    """The newest traces that match, by the trace's start."""
    page_by_span: tuple[str, ...] = ()
    """The same by their newest matching span, which needs no knowledge of the whole trace."""

    @property
    def row_name(self) -> str:
        return "search" if self.kind == "newest" else f"search/{self.kind}"

    def check(self, trace_ids: Sequence[str], *, by_span: bool = False) -> None:
        if tuple(trace_ids) != (true := self.page_by_span if by_span else self.page):
            raise WrongAnswerError(
                f"The search for {self.kind} gave {list(trace_ids)}, not {list(true)}."
            )


@dataclass(frozen=True)
class Truth:
    """All the true answers about one generated lake."""

    start: int
    end: int
    step: int
    spans: int
    traces: int
    probes: Sequence[Probe]
    """A random sample, in random order."""
    everything: Dashboard
    one_service: Dashboard
    last_hour: Dashboard
    """By minute."""
    searches: Sequence[ExpectedSearch]
    unforeseen_searches: Sequence[ExpectedSearch] = ()
    """Those that few or no spans match, so that the whole window must be ruled out."""


def digest(spans: Iterable[SpanFacts]) -> str:
    facts = sorted((*span[:4], sorted(set(span[4]))) for span in spans)
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()
