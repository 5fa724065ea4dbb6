"""A job for each maintenance task, with a step for each table. Deriving has assets instead."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake import Lake
from trace_platform.maintenance.runner import (
    TASKS,
    Status,
    TaskOptions,
    description,
    run_task,
    splits_by_date,
    tables_for,
)
from trace_platform.orchestration import triggers
from trace_platform.orchestration.names import op_name
from trace_platform.orchestration.reports import record
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.runs import RETRIES, date_range, run_tags
from trace_platform.settings import Settings
from trace_platform.tables.datasets import table_name

_REWRITES = ("compact", "cluster")
_LEASE_PATIENCE_SECONDS = {"warmup": 60}
"""The warmup that holds the lease may have begun before the files that this one is for."""


class TaskConfig(dg.Config):
    """What a maintenance run is to work on."""

    tables: list[str] = Field(
        default=[], description="Like trace_spans or shop.sales.orders. By default, every table."
    )
    dry_run: bool = Field(default=False, description="Only log what would be done.")


class DatedTaskConfig(TaskConfig):
    """What a run is to work on, for a task that can be split by date."""

    dates: list[str] = Field(default=[], description="Like 2025-01-31. By default, every date.")


def definitions(settings: Settings) -> dg.Definitions:
    jobs = {task: _job(task, settings) for task in TASKS if task != "derive"}
    rewriters = [jobs[task] for task in _REWRITES]
    return dg.Definitions(
        jobs=list(jobs.values()),
        sensors=[
            triggers.compaction_sensor(settings),
            *triggers.warmup_sensors(rewriters, jobs["warmup"]),
        ],
        schedules=[triggers.schedule(task) for task in jobs if task not in ("compact", "warmup")],
    )


def _job(task: str, settings: Settings) -> dg.JobDefinition:
    config_class = DatedTaskConfig if splits_by_date(task) else TaskConfig

    # The steps are made while the job runs, so that a new dataset needs no reload to get one.
    @dg.op(
        name=f"{task}_tables",
        description=f"Starts a step of {task} for each table.",
        config_schema=config_class.to_config_schema().as_field(),
        out=dg.DynamicOut(dg.Nothing),
        required_resource_keys={"platform"},
        retry_policy=RETRIES,
    )
    def choose(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        config = DatedTaskConfig(**context.op_config)
        if config.dry_run:
            context.log.info("This is a dry run: nothing will be changed.")
        for name in _tables(context.resources.platform.for_run().lake, task, config.tables):
            yield dg.DynamicOutput(None, mapping_key=op_name(name))

    @dg.op(
        name=f"{task}_table",
        description=description(task),
        ins={"chosen": dg.In(dg.Nothing)},
        retry_policy=RETRIES,
    )
    def maintain(context: dg.OpExecutionContext, platform: PlatformResource) -> None:
        ops: Any = context.run_config.get("ops", {})
        config = DatedTaskConfig(**ops.get(choose.name, {}).get("config", {}))
        lake = platform.for_run().lake
        names = {op_name(name): name for name in _tables(lake, task, config.tables)}
        if not (table := names.get(str(context.get_mapping_key()))):
            context.log.info("The dataset has been dropped since this run began.")
            return
        options = TaskOptions(
            dry_run=config.dry_run,
            only_days=[day for text in config.dates for day in date_range(text, text)],
            patience=_LEASE_PATIENCE_SECONDS.get(task, 0),
        )
        try:
            report = run_task(lake, task, table, options)
        except PlatformError as error:
            may_pass = isinstance(error, UnavailableError)
            raise dg.Failure(str(error), allow_retries=may_pass) from None
        record(context, lake, report)
        if task in _REWRITES and report.status == Status.DONE and not report.dry_run:
            context.instance.add_run_tags(context.run.run_id, {triggers.REWROTE_TAG: "true"})

    @dg.job(
        name=task,
        description=description(task),
        run_tags=run_tags(settings, long=splits_by_date(task), urgent=task == "compact"),
    )
    def job() -> None:
        choose().map(lambda table: maintain(chosen=table))

    return job


def _tables(lake: Lake, task: str, chosen: Sequence[str]) -> list[str]:
    """A dataset may be named as the pages show it, or by its folder."""
    try:
        names = [table_name(name) if "." in name else name for name in chosen]
    except PlatformError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    return [*dict.fromkeys(names)] or tables_for(lake, task)
