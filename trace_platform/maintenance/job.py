"""What a task is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum

from trace_platform import times
from trace_platform.lake import Lake
from trace_platform.maintenance.lease import HeldLease, hold
from trace_platform.storage.delta.handle import TableHandle
from trace_platform.tables.declaration import Table

Details = Mapping[str, int | float | str | list[str]]


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """How a task is to be run."""

    dry_run: bool = False
    """Report what would be done, and change nothing."""
    thorough: bool = False
    """Do all that is of use now, rather than what pays when the task runs every few minutes."""
    days: Collection[int] = ()
    """For derive and index: dates, in days since 1970, to rebuild from scratch."""
    only_days: Collection[int] = ()
    """For derive, cluster and index: leave every other date to other runs, where that can be."""
    patience: float = 0
    """Seconds to wait for a lease that another holds."""
    progress: Callable[[str], None] = lambda step: None
    """Told of each step as it begins."""


class Status(StrEnum):
    """How a task ended."""

    DONE = "done"
    NOTHING_TO_DO = "nothing_to_do"
    SKIPPED = "skipped"


@dataclass(frozen=True, kw_only=True)
class TaskReport:
    """What one task did to one table, as users see it."""

    task: str
    table: str
    status: Status
    """In a dry run, `done` means that there is work to do."""
    holder: str | None
    """Whose lease made the task skip the table, or some dates of it."""
    files_before: int
    files_after: int
    bytes_before: int
    bytes_after: int
    """Of the table's live files, which others may have added to meanwhile."""
    seconds: float
    dry_run: bool
    details: Details


@dataclass(frozen=True)
class TaskResult:
    """What a task tells the runner, which makes a `TaskReport` of it."""

    worked: bool
    details: Details = field(default_factory=dict)
    holder: str | None = None


@dataclass(frozen=True)
class Job:
    """One task on one table."""

    lake: Lake
    task: str
    table_name: str
    options: TaskOptions = field(default_factory=TaskOptions)

    @property
    def handle(self) -> TableHandle:
        return self.lake.catalog.handle(self.table_name)

    @property
    def table(self) -> Table:
        return self.handle.table

    @property
    def now(self) -> int:
        return times.micros(self.lake.clock())

    def lease(self, day: int | None = None) -> AbstractContextManager[HeldLease]:
        return hold(self.lake, self.task, self.table_name, day, patience=self.options.patience)

    def tell(self, step: str) -> None:
        self.options.progress(f"{self.task} {self.table_name}: {step}")
