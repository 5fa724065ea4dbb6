"""Deleting the files that no reader or writer can still want."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.oldest_kept_version import oldest_kept_version, version_before
from trace_platform.maintenance.safety import ORPHAN_AGE, vacuum_hazards
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.postgres import pins
from trace_platform.storage.delta.history import History
from trace_platform.storage.delta.paths import is_outside
from trace_platform.storage.store import StoredObject

_DELETES_AT_ONCE = 1000


@dataclass(frozen=True)
class _Garbage:
    kept_version: int
    removed: Sequence[StoredObject] = ()
    orphans: Sequence[StoredObject] = ()
    spared: int = 0
    """Files that have left the table, but too recently to go."""
    spared_for: Sequence[str] = ()
    """The pins, or else the grace, that keep them."""


def needed(job: Job) -> bool:
    return vacuum(replace(job, options=replace(job.options, dry_run=True))).worked


def vacuum(job: Job) -> TaskResult:
    """What it plans to delete can never be wanted again, so it is safe to pause at any point."""
    lake = job.lake
    if job.options.dry_run:
        return _outcome(_find(job))
    if (hazards := vacuum_hazards(lake.settings)) and not lake.settings.unsafe_vacuum:
        raise InvalidInputError(
            f"{' '.join(hazards)} Pass --unsafe, or set TRACE_PLATFORM_UNSAFE_VACUUM, to go ahead."
        )
    with job.lease() as lease:
        pins.forget_expired(lake.database)
        job.tell("listing files")
        garbage = _find(job)
        keys = [each.key for each in (*garbage.removed, *garbage.orphans)]
        for start in range(0, len(keys), _DELETES_AT_ONCE):
            job.tell(f"deleted {start:,} of {len(keys):,} files")
            some = keys[start : start + _DELETES_AT_ONCE]
            lease.check()
            hooks_of(job).vacuuming([key.partition("/")[2] for key in some])
            lake.store.delete(some)
    return _outcome(garbage)


def _find(job: Job) -> _Garbage:
    store, grace, now = job.lake.store, job.lake.settings.vacuum_grace, job.now
    listed = store.list(job.table_name)
    # After the listing, so that the log is known for at least as far as the files are.
    newest = job.handle.refresh("maintenance").version
    history = History(job.handle.log, listed)
    kept = oldest_kept_version(job, history, grace)
    then = history.files_at(kept)
    current = then if kept == newest else history.files_at(newest)
    if not current:
        return _Garbage(kept)
    if not then:  # The log does not reach back that far, so any file may still be wanted.
        prefix = f"{job.table_name}/"
        spared = sum(stored.key.removeprefix(prefix) in current.removed for stored in listed)
        return _Garbage(kept, spared=spared, spared_for=_holders(job, history) if spared else ())

    # A checkpoint may have forgotten a file that came and went after the kept version. But that
    # file was uploaded shortly before the next commit at the earliest.
    moved_on_at = min(now, history.committed_at.get(kept + 1, now))
    orphaned_before = min(now - times.micros(grace), moved_on_at - times.micros(ORPHAN_AGE))
    # The log may spell a file of this folder as a URI that is not recognized as such.
    aliased = {path.rpartition("/")[2] for path in then.live | current.live if is_outside(path)}
    removed, orphans, spared = [], [], 0
    for stored in listed:
        path = stored.key.removeprefix(f"{job.table_name}/")
        if path in current.live or path.rpartition("/")[2] in aliased:
            continue
        if path in then.live or (
            path in current.removed and current.removed[path] != then.removed.get(path, -1)
        ):
            spared += 1
            continue
        if path in then.removed:
            removed.append(stored)
        elif _may_be_orphan(path) and times.micros(stored.modified) < orphaned_before:
            orphans.append(stored)
    loose = (stored for folder in hooks_of(job).loose_folders for stored in store.list(folder))
    orphans += [each for each in loose if times.micros(each.modified) < orphaned_before]
    return _Garbage(kept, removed, orphans, spared, _holders(job, history) if spared else ())


def _holders(job: Job, history: History) -> list[str]:
    """What keeps removed files: the pins older than the grace, oldest first, and the grace."""
    name, grace = job.table_name, job.lake.settings.vacuum_grace
    wanted = version_before(job, history, grace)
    pinned = sorted(
        (holder.pins[name], holder.kind, holder.id)
        for holder in pins.live_readers(job.lake.database)
        if holder.pins.get(name, wanted) < wanted
    )
    holders = [f"{kind} {reader} at version {version}" for version, kind, reader in pinned]
    if wanted < job.handle.snapshot.version:
        holders.append(f"the grace of {times.format_duration(grace)}")
    return holders


def _may_be_orphan(path: str) -> bool:
    """Only what a writer would leave: users' own notes and other tools' folders are not ours."""
    *folders, name = path.split("/")
    if name.startswith(".") and name.endswith(".tmp"):
        return True
    hidden = any(folder.startswith(("_", ".")) and "=" not in folder for folder in folders)
    return name.endswith(".parquet") and not hidden


def _outcome(garbage: _Garbage) -> TaskResult:
    doomed = [*garbage.removed, *garbage.orphans]
    return TaskResult(
        bool(doomed),
        {
            "files_deleted": len(doomed),
            "bytes_deleted": sum(each.size for each in doomed),
            "orphans": len(garbage.orphans),
            "oldest_kept_version": max(garbage.kept_version, 0),
            "files_held_back": garbage.spared,
            "held_back_by": list(garbage.spared_for),
        },
    )
