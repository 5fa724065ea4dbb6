"""Checkpoints, which keep a cold start short, and cleaning the log behind them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.lease import HeldLease
from trace_platform.maintenance.oldest_kept_version import oldest_kept_version
from trace_platform.maintenance.safety import log_retention
from trace_platform.storage.delta.handle import CommitConflictError, CommitRequest
from trace_platform.storage.delta.history import History
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import LAST_ERASURE
from trace_platform.storage.store import MissingObjectError, StoredObject

_DELETES_AT_ONCE = 256
_RETENTIONS = {
    "delta.logRetentionDuration": timedelta(days=30),
    "delta.deletedFileRetentionDuration": timedelta(weeks=1),
}
"""What other tools' cleanup goes by, with Delta's defaults."""


def needed(job: Job) -> bool:
    last = _last_checkpoint(job)
    return _is_due(job, last) or bool(_lengthened_retentions(job)) or _holds_erased_statistics(job)


def checkpoint(job: Job) -> TaskResult:
    if job.options.dry_run:
        last = _last_checkpoint(job)
        return _outcome(needed(job), last, _expired_entries(job, last))
    with job.lease() as lease:
        lengthened = _lengthen_retentions(job, lease)
        last = _last_checkpoint(job)
        if due := _is_due(job, last):
            last = job.handle.snapshot.version
            job.tell(f"writing version {last}")
            lease.check()
            _history(job).write_checkpoint(last)
        expired = _expired_entries(job, last)
        # Oldest first, so that a cleanup that is cut short leaves no gap.
        for start in range(0, len(expired), _DELETES_AT_ONCE):
            job.tell(f"deleted {start:,} of {len(expired):,} log files")
            lease.check()
            job.lake.store.delete([each.key for each in expired[start : start + _DELETES_AT_ONCE]])
    return _outcome(due or lengthened, last, expired)


def _outcome(wrote: bool, last: int | None, expired: Sequence[StoredObject]) -> TaskResult:
    facts = {"checkpoint_version": last or 0, "log_files_deleted": len(expired)}
    return TaskResult(wrote or bool(expired), facts)


def _history(job: Job) -> History:
    return History(job.handle.log, job.lake.store.list(job.handle.log.folder))


def _last_checkpoint(job: Job) -> int | None:
    """None if `_last_checkpoint` is there but of no use, which stops other engines."""
    log = job.handle.log
    if checkpoint := log.last_checkpoint():
        return checkpoint.version
    return 0 if job.lake.store.find(log.pointer_key) is None else None


def _is_due(job: Job, last: int | None) -> bool:
    least = 1 if job.options.thorough else job.lake.settings.checkpoint_commits
    if last is None or job.handle.snapshot.transactions.get(LAST_ERASURE, 0) > last:
        return True
    return job.handle.snapshot.version - last >= least


def _holds_erased_statistics(job: Job) -> bool:
    """Whether commits from before an erasure could go now. A quiet table would keep them."""
    if not (version := job.handle.snapshot.transactions.get(LAST_ERASURE)):
        return False
    try:
        earlier = job.lake.store.head(job.handle.log.key(version - 1))
    except MissingObjectError:
        return False
    if earlier.modified + log_retention(job.lake.settings) > job.lake.clock():
        return False
    looking = replace(job, options=replace(job.options, dry_run=True))
    return bool(_expired_entries(looking, _last_checkpoint(job)))


def _expired_entries(job: Job, last: int | None) -> Sequence[StoredObject]:
    if not last:
        return []
    history = _history(job)
    kept = oldest_kept_version(job, history, log_retention(job.lake.settings))
    return history.entries_before(history.checkpoint_for(min(kept, last)))


def _lengthened_retentions(job: Job) -> dict[str, str]:
    """The table properties that would let another tool's cleanup cut the grace short."""
    grace, properties = job.lake.settings.vacuum_grace, job.handle.snapshot.properties
    enough = f"interval {math.ceil(log_retention(job.lake.settings) / timedelta(days=1))} days"
    return {
        name: enough
        for name, default in _RETENTIONS.items()
        if (_interval(properties[name]) if name in properties else default) < grace
    }


def _lengthen_retentions(job: Job, lease: HeldLease) -> bool:
    if not (changed := _lengthened_retentions(job)):
        return False
    planned, properties = job.handle.snapshot.metadata, job.handle.snapshot.properties

    def require(base: Snapshot) -> None:
        if (
            base.metadata["schemaString"] != planned["schemaString"]
            or base.properties != properties
        ):
            raise CommitConflictError(f"The metadata of {job.table_name} changed meanwhile.")

    # A checkpoint gives maps back as lists of pairs.
    kind = {"provider": "parquet", "options": dict(planned["format"].get("options") or ())}
    metadata = planned | {"configuration": properties | changed, "format": kind}
    change = CommitRequest(operation="SET TBLPROPERTIES", metadata=metadata, require=require)
    job.handle.commit(lease.fenced(change))
    return True


def _interval(text: str) -> timedelta:
    """Zero where it cannot be read, so that it is replaced."""
    match = re.fullmatch(r"(?:interval )?(\d{1,8}) (second|minute|hour|day|week)s?", text.lower())
    return timedelta(**{f"{match[2]}s": int(match[1])}) if match else timedelta(0)
