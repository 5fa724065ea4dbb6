"""What a table's indexes need of maintenance, so that the tasks themselves name no table.

Every task calls the hooks of the table that it works on. Most tables need none. To give a table an
index, subclass `TableHooks`, and list the subclass in `maintenance/table_hooks.py`.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa

from trace_platform.maintenance.job import Details, Job
from trace_platform.maintenance.lease import HeldLease
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.delta.handle import CommitRequest
from trace_platform.storage.delta.snapshot import Snapshot


class TableHooks:
    """The points at which maintenance lets a table keep up what depends on its files."""

    loose_folders: Sequence[str] = ()
    """Folders of the lake that belong to no table, and that this table's vacuum also clears."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def uncovered_files(self) -> Sequence[DataFile]:
        """The files that `cover_files` has yet to see to."""
        return ()

    def cover_files(self) -> Details:
        """After compaction: give the index what it lacks. A dry run only reports."""
        return {}

    def rewrote(self, sources: Sequence[DataFile], paths: Sequence[str], rows: pa.Table) -> None:
        """Rows of some files were uploaded under new paths, which are not committed yet."""

    def invalidation_markers(
        self, snapshot: Snapshot, days: Collection[int], moved_keys: Collection[str]
    ) -> Collection[str]:
        """For a rewrite that takes rows from these dates, or moves rows to another date.

        `moved_keys` are the moved rows' values of the first sort column.
        """
        return ()

    def has_expired_entries(self) -> bool:
        """Whether the index has a retention of its own, and has outlived it."""
        return False

    def expire_entries(self) -> Details:
        """A dry run only reports."""
        return {}

    def before_expiry(self) -> None:
        """Retention is about to drop some dates."""

    def drop_expired(self, lease: HeldLease, change: CommitRequest) -> None:
        """Commit the removal of whole dates, or of all but their kept traces."""
        lease.check()
        self.job.handle.commit(lease.fenced(change))

    def after_expiry(self) -> None:
        """As `after_erasure`, but it need not wait for work that another task will do."""

    def drop_damaged(self, files: Sequence[DataFile]) -> None:
        """Commit the removal of files that cannot be read."""
        with self.job.lease() as lease:
            self.job.handle.commit(lease.fenced(self.repair_commit(files)))

    def after_erasure(self) -> None:
        """Rows have left the table for good, so whatever has copies of them must follow."""

    def load_caches(self) -> None:
        """A server is warming up."""

    def vacuuming(self, paths: Sequence[str]) -> None:
        """These files are about to be deleted from the store."""

    def repair_commit(self, files: Sequence[DataFile]) -> CommitRequest:
        """What `drop_damaged` commits. The table is leased."""
        return CommitRequest(operation="REPAIR", remove=files)
