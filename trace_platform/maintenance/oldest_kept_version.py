"""The oldest version of a table that someone may still read."""

from datetime import timedelta

from trace_platform import times
from trace_platform.maintenance.job import Job
from trace_platform.postgres import pins
from trace_platform.storage.delta.history import History


def version_before(job: Job, history: History, age: timedelta) -> int:
    """The version that was newest `age` ago."""
    newest = job.handle.snapshot.version
    return min(history.version_at(job.now - times.micros(age)), newest) if age else newest


def oldest_kept_version(job: Job, history: History, age: timedelta) -> int:
    """The one that was newest `age` ago, or an older pinned one. No older can then be pinned."""
    lake, snapshot = job.lake, job.handle.snapshot
    wanted = version_before(job, history, age)
    lake.catalog.announce(snapshot)  # Pins are ordered against the floor by the table's row.
    lake.catalog.heartbeat("maintenance")  # Or this process would be held back by its own old pin.
    return pins.raise_oldest_kept_version(
        lake.database, snapshot.table_id, wanted, dry_run=job.options.dry_run
    )
