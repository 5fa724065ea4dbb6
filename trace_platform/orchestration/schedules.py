"""When the tasks run that no sensor starts."""

from collections.abc import Iterator

import dagster as dg

from trace_platform.orchestration.maintenance import requests_for
from trace_platform.orchestration.platforms import SharedPlatform

_ON = dg.DefaultScheduleStatus.RUNNING
_TIMES = {
    "checkpoint": "*/5 * * * *",
    "retention": "10 0 * * *",
    # A partition closes two hours after its date ends.
    "cluster": "30 2 * * *",
    "vacuum": "47 * * * *",
}


def schedules(shared_platform: SharedPlatform) -> list[dg.ScheduleDefinition]:
    history = dg.ScheduleDefinition(
        name="prune_history_schedule",
        job_name="prune_history",
        cron_schedule="20 4 * * *",
        execution_timezone="UTC",
        default_status=_ON,
    )
    return [*(_task_schedule(task, shared_platform) for task in _TIMES), history]


def _task_schedule(task: str, shared_platform: SharedPlatform) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{task}_schedule",
        job_name=task,
        description=f"Starts {task} for the tables that need it.",
        cron_schedule=_TIMES[task],
        execution_timezone="UTC",
        default_status=_ON,
    )
    def due(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        with shared_platform.platform() as platform:
            answers = list(requests_for(task, platform.lake, context.instance))
        yield from answers

    return due
