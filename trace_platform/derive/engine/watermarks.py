"""How the Delta logs record what is derived and what no longer holds."""

from collections.abc import Collection, Iterable
from datetime import date

from trace_platform import times
from trace_platform.derive.engine.seals import sealed_days
from trace_platform.storage.delta.files import NO_DAY
from trace_platform.storage.delta.outside_changes import invalidation_marker
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import COVERS, ERASED, PLANNED_FROM, UNKNOWN_TRACES_ERASED

COVERS_IN_FORMAT = "trace_platform.covers_in_format/"
"""With a format version: `COVERS` as the last derive run of that version left it."""
OUTDATED_BEFORE = "trace_platform.outdated_before"
"""A day's number. Earlier dates still have the rows of an older format version."""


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
    days |= _stamped_days(derived, derived.transactions.get(PLANNED_FROM, -1))
    return (days | outdated_days(spans, derived)) - sealed_days(derived)


def outdated_days(spans: Snapshot, derived: Snapshot) -> set[int]:
    """The dates that an older release derived, by other rules than this one's.

    A derived table's `format_version` is the version of its rules. Dates that are sealed, or whose
    spans are gone, keep the rows that they have.
    """
    if (version := derived.table.format_version) == 1:
        return set()
    before = derived.transactions.get(OUTDATED_BEFORE, 0)
    days = {day for day in spans.partitions if day < before}
    ours = derived.transactions.get(f"{COVERS_IN_FORMAT}{version}", -1)
    if ours != covered_version(derived):
        # An older release has run since. A trace that it met may reach into the next dates.
        met = (day for day, part in spans.partitions.items() if part.newest_version > ours)
        days |= {day + step for day in met for step in (-1, 0, 1)} & spans.partitions.keys()
    return days - {NO_DAY} - sealed_days(derived)


def progress(derived: Snapshot, covered: int, still_outdated: Collection[int]) -> dict[str, int]:
    """The transactions of a derive run that began at this snapshot."""
    return {
        COVERS: covered,
        PLANNED_FROM: derived.version,
        f"{COVERS_IN_FORMAT}{derived.table.format_version}": covered,
        OUTDATED_BEFORE: max(still_outdated, default=-1) + 1,
    }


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
