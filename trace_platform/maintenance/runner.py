"""The maintenance tasks by name, as the terminal and Dagster run them."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, replace

from trace_platform.datasets.registry import open_dropped, refresh_registered
from trace_platform.errors import (
    ConflictError,
    IncompatibleError,
    InvalidInputError,
    NotFoundError,
    PlatformError,
)
from trace_platform.lake import Lake
from trace_platform.maintenance.job import Job, Status, TaskOptions, TaskReport, TaskResult
from trace_platform.maintenance.lease import LeaseError
from trace_platform.maintenance.tasks import (
    checkpoint,
    compact,
    derive,
    erase,
    index,
    retention,
    vacuum,
    warmup,
)
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.store import MissingObjectError
from trace_platform.tables import TABLES
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.declaration import Table
from trace_platform.telemetry.profile import workload

__all__ = [
    "TASKS",
    "Status",
    "TaskOptions",
    "TaskReport",
    "dates_needing",
    "description",
    "needs",
    "run_task",
    "run_tasks",
    "splits_by_date",
    "tables_for",
]


@dataclass(frozen=True)
class _Task:
    description: str
    run: Callable[[Job], TaskResult]
    needed: Callable[[Job], bool]
    applies: Callable[[Table], bool] = lambda table: True
    pins: bool = True
    """False for a task that cleans up to the oldest pin, which its own would hold back."""
    writes: bool = True
    clears_dropped: bool = False
    """Whether a run on the registry also sees to the tables of dropped datasets."""
    days: Callable[[Job], list[int]] | None = None
    """For a task that can be split by date: the dates that have work."""


_TASKS = {
    "erase": _Task(
        "Finishes the erasures that were cut short.", erase.finish_all, erase.needed, erase.applies
    ),
    "retention": _Task(
        "Drops the dates that are past their retention, where one is set.",
        retention.expire,
        retention.needed,
    ),
    "derive": _Task(
        "Brings each derived table up to date with the spans.",
        derive.derive_table,
        derive.needed,
        derive.applies,
    ),
    "compact": _Task(
        "Merges the small files of active partitions.", compact.compact, compact.needs_compacting
    ),
    "cluster": _Task(
        "Brings closed partitions to their final layout.",
        compact.cluster,
        compact.needs_clustering,
        days=compact.days_to_cluster,
    ),
    "index": _Task(
        "Indexes the attributes of compacted span files.",
        index.index,
        index.needed,
        index.applies,
        days=index.days_to_index,
    ),
    "checkpoint": _Task(
        "Checkpoints each Delta log, and deletes its expired commits.",
        checkpoint.checkpoint,
        checkpoint.needed,
        pins=False,
        writes=False,
        clears_dropped=True,
    ),
    "vacuum": _Task(
        "Deletes the files that no reader or writer can still need.",
        vacuum.vacuum,
        vacuum.needed,
        pins=False,
        clears_dropped=True,
    ),
    "warmup": _Task(
        "Has every live server load the footers of recent files.",
        warmup.warm_servers,
        warmup.needed,
        writes=False,
    ),
}
TASKS = tuple(_TASKS)
"""In the order that `all` runs them, in which none makes work for an earlier one."""


def description(task: str) -> str:
    return _named(task).description


def splits_by_date(task: str) -> bool:
    """Whether runs with different `only_days` can share the task's work."""
    return _named(task).days is not None


@workload("maintenance")
def dates_needing(lake: Lake, task: str, table_name: str) -> list[int]:
    """For a task that splits by date: the days since 1970 on which it has work."""
    days = _named(task).days
    return days(_job(lake, task, table_name, TaskOptions())) if days else []


def tables_for(lake: Lake, task: str) -> list[str]:
    """The tables that a task, or `all`, applies to, upstream ones first."""
    refresh_registered(lake.datasets, "maintenance")
    if task == "all":
        return list(lake.catalog.handles)
    return [
        name for name, handle in lake.catalog.handles.items() if _named(task).applies(handle.table)
    ]


@workload("maintenance")
def needs(lake: Lake, task: str, table_name: str) -> bool:
    """Whether the task is worth starting now. Only for vacuum does this list the table."""
    job = _job(lake, task, table_name, TaskOptions())
    named = _named(task)
    return named.applies(job.table) and any(map(named.needed, [job, *_dropped_jobs(named, job)]))


@workload("maintenance")
def run_task(
    lake: Lake, task: str, table_name: str, options: TaskOptions | None = None
) -> TaskReport:
    """A lease that another holds is reported, not raised."""
    began = time.monotonic()
    job = _job(lake, task, table_name, options or TaskOptions())
    before = job.handle.snapshot
    try:
        outcome = _run(_named(task), job)
    except LeaseError as error:
        outcome = TaskResult(False, holder=error.holder)
    return _report(job, outcome, before, began)


def run_tasks(
    lake: Lake, task: str, table_name: str | None = None, options: TaskOptions | None = None
) -> Iterator[TaskReport]:
    """One task or `all`, on one table or on each that it applies to.

    The derived tables share one reading of the new spans, unless one is named.
    A fault is raised at the end, so that it does not stop the other tasks and tables.
    """
    faults: dict[str, PlatformError] = {}
    derived: dict[str, TaskReport] | None = {} if table_name else None
    # Table by table, since work on an upstream table makes work for those below it.
    for name in [table_name] if table_name else tables_for(lake, task):
        for each in _tasks_on(lake, name) if task == "all" else [task]:
            try:
                if each == "derive" and derived is None:
                    derived = _derive_together(lake, options or TaskOptions(), task == "all")
                done = derived.get(name) if derived and each == "derive" else None
                yield done or run_task(lake, each, name, options)
            except NotFoundError:
                if table_name or name in lake.catalog.handles:
                    raise
                break  # A dataset that was dropped meanwhile.
            except (ConflictError, IncompatibleError, MissingObjectError) as error:
                faults.setdefault(name, error)
    if faults:
        kind = type(next(iter(faults.values())))
        raise kind("\n".join(f"{name}: {error}" for name, error in faults.items()))


@workload("maintenance")
def _derive_together(lake: Lake, options: TaskOptions, in_all: bool) -> dict[str, TaskReport]:
    """Reports for the tables that could be derived together. The others are left to `run_task`."""
    began, jobs = time.monotonic(), []
    earlier = TASKS[: TASKS.index("derive")] if in_all else ()
    for name in tables_for(lake, "derive"):
        with suppress(ConflictError, IncompatibleError, MissingObjectError):
            if not any(needs(lake, task, name) for task in earlier):
                jobs.append(_job(lake, "derive", name, options))
    before = {job.table_name: job.handle.snapshot for job in jobs}
    outcomes = derive.derive_tables(jobs)
    return {
        job.table_name: _report(job, outcomes[job.table_name], before[job.table_name], began)
        for job in jobs
        if job.table_name in outcomes
    }


def _report(job: Job, outcome: TaskResult, before: Snapshot, began: float) -> TaskReport:
    idle = Status.SKIPPED if outcome.holder else Status.NOTHING_TO_DO
    return TaskReport(
        task=job.task,
        table=job.table_name,
        status=Status.DONE if outcome.worked else idle,
        holder=outcome.holder,
        files_before=before.file_count,
        files_after=job.handle.snapshot.file_count,
        bytes_before=before.size,
        bytes_after=job.handle.snapshot.size,
        seconds=round(time.monotonic() - began, 3),
        dry_run=job.options.dry_run,
        details=outcome.details,
    )


def _run(task: _Task, job: Job) -> TaskResult:
    if not task.applies(job.table):
        return TaskResult(False)
    if task.writes and not job.options.dry_run:
        job.handle.snapshot.require_writable()
    with job.lake.catalog.reading() if task.pins else nullcontext():
        result = task.run(job)
    if cleared := [each.table_name for each in _dropped_jobs(task, job) if task.run(each).worked]:
        return TaskResult(True, {**result.details, "dropped_datasets_cleared": cleared})
    return result


def _dropped_jobs(task: _Task, job: Job) -> list[Job]:
    """A dropped dataset is no table of the lake, but its files and its log have yet to go."""
    if not task.clears_dropped or job.table_name != DATASET_REGISTRY.name:
        return []
    refresh_registered(job.lake.datasets, "maintenance")
    job.lake.catalog.heartbeat("maintenance")  # Gives up this process's own pins on them.
    aside = copy(job.lake)
    aside.catalog = open_dropped(job.lake.catalog)
    return [replace(job, lake=aside, table_name=name) for name in aside.catalog.handles]


def _tasks_on(lake: Lake, table_name: str) -> list[str]:
    handle = lake.catalog.handles.get(table_name)
    return [name for name, task in _TASKS.items() if not handle or task.applies(handle.table)]


def _named(task: str) -> _Task:
    if task not in _TASKS:
        raise InvalidInputError(f"There is no task {task!r}; there are {', '.join(TASKS)} and all.")
    return _TASKS[task]


def _job(lake: Lake, task: str, table_name: str, options: TaskOptions) -> Job:
    _named(task)
    if table_name not in {table.name for table in TABLES}:
        refresh_registered(lake.datasets, "maintenance")
    lake.catalog.handle(table_name).refresh("maintenance")
    lake.catalog.catch_up_with_derived("maintenance")
    return Job(lake, task, table_name, options)
