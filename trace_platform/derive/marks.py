"""How the Delta logs record what is derived and what no longer holds."""

from collections.abc import Iterable
from datetime import date

from trace_platform import times
from trace_platform.lake.lake import COVERS
from trace_platform.lake.snapshot import Snapshot

_ERASED = "trace_platform.erased/"


def covered_version(derived: Snapshot) -> int:
    """The derived rows reflect every span committed up to this version of `trace_spans`."""
    return derived.transactions.get(COVERS, -1)


def erasure_stamps(days: Iterable[int]) -> list[str]:
    """For `Change.stamps`, in a commit that takes spans away.

    Name every date that has, or had, a span of an affected trace. Derived rows of those dates are
    not trusted until they have been derived again.
    """
    return [f"{_ERASED}{times.from_day_number(day)}" for day in sorted(set(days))]


def erased_days(spans: Snapshot, since: int) -> set[int]:
    """The dates named by erasures after a version."""
    return {
        times.day_number(date.fromisoformat(name.removeprefix(_ERASED)))
        for name, version in spans.transactions.items()
        if version > since and name.startswith(_ERASED)
    }
