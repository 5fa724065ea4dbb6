"""Noticing that another tool has removed or replaced files, as OPTIMIZE, UPDATE and DELETE do.

Derived rows are wrong after that, so the snapshot gets the erasure stamps that our own delete would
have committed, and our next commit records them. A process that reads the other tool's commit sees
the change there. For one that starts from a later checkpoint, each of our commits also records a
checksum of every date's files that it changed.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

from trace_platform import times
from trace_platform.storage.delta.files import NO_DAY, UNVERSIONED, Action
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import CHECKSUM, ERASED, UNKNOWN_TRACES_ERASED
from trace_platform.tables.trace_spans import TRACE_SPANS

ENGINE = "trace-platform"
"""The `engineInfo` of our commits."""


def invalidation_marker(day: int) -> str:
    return f"{ERASED}{times.from_day_number(day)}"


def is_ours(commit: Sequence[Action]) -> bool:
    return any(action.get("commitInfo", {}).get("engineInfo") == ENGINE for action in commit)


def records_checksums(commit: Sequence[Action]) -> bool:
    return any(action.get("txn", {}).get("appId", "").startswith(CHECKSUM) for action in commit)


def replay(snapshot: Snapshot, commits: Iterable[Sequence[Action]]) -> Snapshot:
    """The snapshot after the commits that follow it, with stamps for what other tools changed."""
    for ours, group in groupby(commits, is_ours):
        run = list(group)
        if ours:
            snapshot = snapshot.after(snapshot.version + len(run), chain.from_iterable(run))
            continue
        for commit in run:
            before = _checksums(snapshot)
            snapshot = snapshot.after(snapshot.version + 1, commit)
            snapshot = stamped(snapshot, _differing(before, _checksums(snapshot)))
    return snapshot


def unexplained_days(snapshot: Snapshot) -> set[int]:
    """The dates whose files are not those that our last commit recorded."""
    if snapshot.checksums:
        return _differing(snapshot.checksums, _checksums(snapshot))
    # Only older releases have written here, so another tool's files are the only sign.
    files = snapshot.files() if _is_watched(snapshot) else ()
    return {file.day for file in files if file.version == UNVERSIONED}


def stamped(snapshot: Snapshot, days: Collection[int]) -> Snapshot:
    """The snapshot, marked to say that these dates may have lost rows in its version."""
    if not days:
        return snapshot
    names = {UNKNOWN_TRACES_ERASED, *(invalidation_marker(day) for day in days if day != NO_DAY)}
    transactions = {**snapshot.transactions, **dict.fromkeys(names, snapshot.version)}
    return replace(snapshot, transactions=transactions, unrecorded=snapshot.unrecorded | names)


def to_record(snapshot: Snapshot) -> dict[str, int]:
    """The transactions that the commit which makes this snapshot must also hold."""
    actual = _checksums(snapshot)
    changed = sorted(_differing(snapshot.checksums, actual))
    version_markers = {name: snapshot.transactions[name] for name in sorted(snapshot.unrecorded)}
    return version_markers | {f"{CHECKSUM}{day}": actual.get(day, 0) for day in changed}


def _is_watched(snapshot: Snapshot) -> bool:
    return snapshot.table.name == TRACE_SPANS.name or bool(snapshot.table.upstream)


def _checksums(snapshot: Snapshot) -> dict[int, int]:
    partitions = snapshot.partitions if _is_watched(snapshot) else {}
    return {day: partition.checksum for day, partition in partitions.items()}


def _differing(some: Mapping[int, int], others: Mapping[int, int]) -> set[int]:
    return {day for day in {*some, *others} if some.get(day, 0) != others.get(day, 0)}
