"""How the Delta logs record what is derived and what no longer holds."""

from collections.abc import Iterable
from datetime import date

from trace_platform import times
from trace_platform.storage.delta.files import NO_DAY
from trace_platform.storage.delta.outside_changes import invalidation_marker
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import COVERS, ERASED, PLANNED_FROM, UNKNOWN_TRACES_ERASED


def covered_version(derived: Snapshot) -> int:
    """The derived rows reflect every span committed up to this version of `trace_spans`."""
    return derived.transactions.get(COVERS, -1)


def invalidation_markers(days: Iterable[int]) -> list[str]:
    """For `CommitRequest.version_markers`, in a commit that takes spans away.

    Name every date that has, or had, a span of an affected trace. Derived rows of those dates are
    not trusted until they have been derived again.
    """
    return [invalidation_marker(day) for day in sorted(set(days))]


def stale_days(spans: Snapshot, derived: Snapshot, *, by_span: bool) -> set[int]:
    """The dates whose derived rows must not be trusted until they have been derived again.

    `by_span` says that each derived row depends only on spans of its own date.
    """
    covered = covered_version(derived)
    days = _stamped_days(spans, covered) if by_span else invalidated_days(spans, covered)
    return days | _stamped_days(derived, derived.transactions.get(PLANNED_FROM, -1))


def invalidated_days(spans: Snapshot, since: int) -> set[int]:
    """The dates that have lost spans after a version, and those that share a trace with them."""
    days = _stamped_days(spans, since)
    if spans.transactions.get(UNKNOWN_TRACES_ERASED, -1) > since:
        days |= spans.partitions.keys() - {NO_DAY}
    return days


def _stamped_days(snapshot: Snapshot, since: int) -> set[int]:
    return {
        times.day_number(date.fromisoformat(name.removeprefix(ERASED)))
        for name, version in snapshot.transactions.items()
        if version > since and name.startswith(ERASED)
    }
