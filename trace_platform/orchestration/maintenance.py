"""An op and a job for each maintenance task. Deriving has assets instead."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake import Lake
from trace_platform.maintenance.runner import Status, TaskOptions, needs, run_task, tables_for
from trace_platform.orchestration.reports import record
from trace_platform.orchestration.runs import RETRIES, skip_reason, time_limit
from trace_platform.runtime import Platform
from trace_platform.settings import Settings

REWROTE_TAG = "trace_platform/rewrote"
"""On a run that replaced files, whose footers the servers may lack."""
_TABLE_TAG = "trace_platform/table"
_REWRITES = ("compact", "cluster")
_DESCRIPTIONS = {
    "compact": "Merges the small files of active partitions.",
    "cluster": "Brings closed partitions to their final layout.",
    "checkpoint": "Checkpoints each Delta log, and deletes its expired commits.",
    "retention": "Drops the dates that are past their retention, where one is set.",
    "vacuum": "Deletes the files that no reader or writer can still need.",
    "warmup": "Has every live server load the footers of recent files.",
}


class TaskConfig(dg.Config):
    tables: list[str] = Field(default=[], description="By default, every table.")
    dry_run: bool = Field(default=False, description="Only log what would be done.")


def task_jobs(settings: Settings) -> list[dg.JobDefinition]:
    return [_task_job(task, settings) for task in _DESCRIPTIONS]


def requests_for(
    task: str, lake: Lake, instance: dg.DagsterInstance
) -> Iterator[dg.RunRequest | dg.SkipReason]:
    """A run for the tables that need the task and are not being seen to, or why there is none."""
    per_table = lake.settings.dagster_run_per_table
    if not per_table and (reason := skip_reason(instance, task)):
        yield dg.SkipReason(reason)
        return
    tables = [name for name in tables_for(lake, task) if _may_need(lake, task, name)]
    if per_table:
        tables = [name for name in tables if not skip_reason(instance, task, {_TABLE_TAG: name})]
        yield from (_request(task, [name], {_TABLE_TAG: name}) for name in tables)
    elif tables:
        yield _request(task, tables, {})
    if not tables:
        yield dg.SkipReason(f"No table is waiting for {task}.")


def _may_need(lake: Lake, task: str, table: str) -> bool:
    """A damaged table goes to the run, which fails aloud for it and still serves the others."""
    if task == "vacuum":  # Finding out lists the whole table, which is too long for a tick.
        return True
    try:
        return needs(lake, task, table)
    except UnavailableError:
        raise
    except PlatformError:
        return True


def _request(task: str, tables: list[str], tags: dict[str, str]) -> dg.RunRequest:
    config = dg.RunConfig({f"{task}_tables": TaskConfig(tables=tables)})
    return dg.RunRequest(run_config=config, tags=tags)


def _task_job(task: str, settings: Settings) -> dg.JobDefinition:
    @dg.op(name=f"{task}_tables", description=_DESCRIPTIONS[task], retry_policy=RETRIES)
    def maintain(
        context: dg.OpExecutionContext, config: TaskConfig, platform: dg.ResourceParam[Platform]
    ) -> None:
        lake, failures = platform.lake, dict[str, PlatformError]()
        options = TaskOptions(dry_run=config.dry_run)
        for table in config.tables or tables_for(lake, task):
            try:
                report = run_task(lake, task, table, options)
            except PlatformError as error:  # One table must not hold the others back.
                failures[table] = error
                continue
            record(context, lake, report)
            if task in _REWRITES and report.status == Status.DONE and not report.dry_run:
                context.instance.add_run_tags(context.run_id, {REWROTE_TAG: "true"})
        if failures:
            raise dg.Failure(
                "\n".join(f"{table}: {error}" for table, error in failures.items()),
                allow_retries=any(isinstance(e, UnavailableError) for e in failures.values()),
            )

    @dg.job(
        name=task,
        description=_DESCRIPTIONS[task],
        run_tags=time_limit(settings, long=task == "cluster"),
    )
    def job() -> None:
        maintain()

    return job
