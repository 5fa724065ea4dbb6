"""Pruning Dagster's own history. Its retention setting covers only ticks."""

from datetime import datetime

import dagster as dg

from trace_platform import times
from trace_platform.orchestration.internals import prune_events
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.runs import run_tags
from trace_platform.settings import Settings

_RUNS_AT_ONCE = 500
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


@dg.op(description="Deletes old runs, and old asset events and check results.")
def prune(context: dg.OpExecutionContext, platform: PlatformResource) -> None:
    before = times.now() - platform.settings.dagster_history
    runs, events = prune_runs(context.instance, before), prune_events(context.instance, before)
    context.log.info(f"Deleted {runs:,} runs, and {events:,} events that belonged to no run.")


def definitions(settings: Settings) -> dg.Definitions:
    @dg.job(
        description="Keeps Dagster's database to TRACE_PLATFORM_DAGSTER_HISTORY.",
        run_tags=run_tags(settings),
    )
    def prune_history() -> None:
        prune()

    nightly = dg.ScheduleDefinition(
        name="prune_history_schedule",
        job_name=prune_history.name,
        cron_schedule="20 4 * * *",
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(jobs=[prune_history], schedules=[nightly])


def prune_runs(instance: dg.DagsterInstance, before: datetime) -> int:
    old, count = dg.RunsFilter(statuses=_FINISHED, updated_before=before), 0
    while records := instance.get_run_records(old, limit=_RUNS_AT_ONCE):
        for record in records:
            instance.delete_run(record.dagster_run.run_id)
        count += len(records)
    return count
