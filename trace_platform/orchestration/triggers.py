"""When maintenance runs start, and how their work is divided among runs."""

from collections.abc import Iterator, Sequence

import dagster as dg

from trace_platform import times
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake import Lake
from trace_platform.maintenance.runner import dates_needing, needs, splits_by_date, tables_for
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.runs import skip_reason
from trace_platform.settings import Settings
from trace_platform.storage.delta.files import NO_DAY

REWROTE_TAG = "trace_platform/rewrote"
"""On a run that replaced files, whose footers the servers may lack."""
_TABLE_TAG, _DATES_TAG = "trace_platform/table", "trace_platform/dates"
_EVERY_FIVE_MINUTES = "*/5 * * * *"
_TIMES = {
    "retention": "10 0 * * *",
    # A partition closes two hours after its date ends.
    "cluster": "30 2 * * *",
    "vacuum": "47 * * * *",
}

Answer = dg.RunRequest | dg.SkipReason


def schedule(task: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{task}_schedule",
        job_name=task,
        description=f"Starts {task} for the tables that need it.",
        cron_schedule=_TIMES.get(task, _EVERY_FIVE_MINUTES),
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def due(context: dg.ScheduleEvaluationContext, platform: PlatformResource) -> Iterator[Answer]:
        for number, answer in enumerate(_answers(task, platform, context.instance)):
            # Dagster wants the runs of one tick to have keys, which it compares within that tick.
            if isinstance(answer, dg.RunRequest):
                yield dg.RunRequest(str(number), answer.run_config, answer.tags)
            else:
                yield answer

    return due


def compaction_sensor(settings: Settings) -> dg.SensorDefinition:
    @dg.sensor(
        job_name="compact",
        description="Starts compaction for the tables that have too many small files.",
        minimum_interval_seconds=max(1, int(settings.dagster_compact_interval.total_seconds())),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def small_files(
        context: dg.SensorEvaluationContext, platform: PlatformResource
    ) -> Iterator[Answer]:
        yield from _answers("compact", platform, context.instance)

    return small_files


def warmup_sensors(
    rewriters: Sequence[dg.JobDefinition], warmup: dg.JobDefinition
) -> list[dg.SensorDefinition]:
    def after_rewrite(context: dg.RunStatusSensorContext) -> Answer:
        if REWROTE_TAG not in context.dagster_run.tags:
            return dg.SkipReason("The run replaced no files.")
        queued = dg.RunsFilter(job_name=warmup.name, statuses=[dg.DagsterRunStatus.QUEUED])
        if context.instance.get_run_records(queued, limit=1):
            return dg.SkipReason("A warmup is waiting to start.")
        return dg.RunRequest(run_key=context.dagster_run.run_id)

    # A run that failed on one table may have rewritten the others.
    endings = {
        "finished_rewrites": dg.DagsterRunStatus.SUCCESS,
        "partly_finished_rewrites": dg.DagsterRunStatus.FAILURE,
    }
    return [
        dg.run_status_sensor(
            status,
            name=name,
            description="Warms the servers after compaction or clustering has replaced files.",
            monitored_jobs=rewriters,
            request_job=warmup,
            minimum_interval_seconds=15 if status == dg.DagsterRunStatus.SUCCESS else 60,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )(after_rewrite)
        for name, status in endings.items()
    ]


def _answers(task: str, platform: PlatformResource, instance: dg.DagsterInstance) -> list[Answer]:
    """Runs for the tables that need the task and are not being seen to, or why there are none."""
    per_table = platform.settings.dagster_run_per_table
    if not per_table and (reason := skip_reason(instance, task)):
        return [dg.SkipReason(reason)]
    requests: list[Answer] = []
    with platform.for_tick() as opened:
        lake = opened.lake
        tables = [name for name in tables_for(lake, task) if _may_need(lake, task, name)]
        if per_table:
            for name in tables:
                if not skip_reason(instance, task, {_TABLE_TAG: name}):
                    requests += _requests(lake, task, [name], {_TABLE_TAG: name})
        elif tables:
            requests += _requests(lake, task, tables, {})
    return requests or [dg.SkipReason(f"No table is waiting for {task}.")]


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


def _requests(
    lake: Lake, task: str, tables: list[str], tags: dict[str, str]
) -> Iterator[dg.RunRequest]:
    """One run, or one for each few dates. The newest come first, as most queries read them."""

    def request(tags: dict[str, str], **config: list[str]) -> dg.RunRequest:
        return dg.RunRequest(run_config={"ops": {f"{task}_tables": {"config": config}}}, tags=tags)

    per_run, days = lake.settings.dagster_dates_per_run, dict[str, set[int]]()
    if per_run and splits_by_date(task):
        days = {name: _days(lake, task, name) for name in tables}
        ordered = sorted(set[int]().union(*days.values()), reverse=True)
        for start in range(0, len(ordered), per_run):
            some = sorted(ordered[start : start + per_run])
            dates = [str(times.from_day_number(day)) for day in some]
            yield request(
                tags | {_DATES_TAG: f"{dates[0]}_{dates[-1]}"},
                tables=[name for name in tables if days[name].intersection(some)],
                dates=dates,
            )
    if undivided := [name for name in tables if not days.get(name)]:
        yield request(tags, tables=undivided)


def _days(lake: Lake, task: str, table: str) -> set[int]:
    """None for a table whose work cannot be divided, such as a damaged one."""
    try:
        days = set(dates_needing(lake, task, table))
    except UnavailableError:
        raise
    except PlatformError:
        return set()
    return set() if NO_DAY in days else days
