"""Pruning Dagster's own history. Its retention setting covers only ticks."""

from datetime import datetime

import dagster as dg
from dagster._core.instance import RUNLESS_RUN_ID
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from sqlalchemy import func, select

from trace_platform import times
from trace_platform.orchestration.runs import time_limit
from trace_platform.settings import Settings

_RUNS_AT_ONCE = 500
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def history_job(settings: Settings) -> dg.JobDefinition:
    @dg.op(description="Deletes old runs, and old asset events and check results.")
    def prune(context: dg.OpExecutionContext) -> None:
        before = times.now() - settings.dagster_history
        runs, events = prune_runs(context.instance, before), prune_events(context.instance, before)
        context.log.info(f"Deleted {runs:,} runs, and {events:,} events that belonged to no run.")

    @dg.job(
        description="Keeps Dagster's database to TRACE_PLATFORM_DAGSTER_HISTORY.",
        run_tags=time_limit(settings),
    )
    def prune_history() -> None:
        prune()

    return prune_history


def prune_runs(instance: dg.DagsterInstance, before: datetime) -> int:
    old, count = dg.RunsFilter(statuses=_FINISHED, updated_before=before), 0
    while runs := instance.get_run_ids(old, limit=_RUNS_AT_ONCE):
        for run_id in runs:
            instance.delete_run(run_id)
        count += len(runs)
    return count


def prune_events(instance: dg.DagsterInstance, before: datetime) -> int:
    """What sensors report and what checks leave behind, for which Dagster has no API.

    The newest of each kind stays, so that an idle table still shows its state.
    """
    storage = instance.event_log_storage
    assert isinstance(storage, SqlEventLogStorage)
    events, tags, checks = SqlEventLogStorageTable, AssetEventTagsTable, AssetCheckExecutionsTable
    moment, runless = before.replace(tzinfo=None), events.c.run_id == RUNLESS_RUN_ID
    newest_events = (
        select(func.max(events.c.id))
        .where(runless)
        .group_by(events.c.asset_key, events.c.dagster_event_type)
    )
    newest_checks = select(func.max(checks.c.id)).group_by(checks.c.asset_key, checks.c.check_name)
    old_events = runless & (events.c.timestamp < moment) & events.c.id.not_in(newest_events)
    old_checks = (checks.c.evaluation_event_timestamp < moment) & checks.c.id.not_in(newest_checks)
    with storage.index_connection() as connection:
        doomed = select(events.c.id).where(old_events)
        connection.execute(tags.delete().where(tags.c.event_id.in_(doomed)))
        connection.execute(checks.delete().where(old_checks))
        return connection.execute(events.delete().where(old_events)).rowcount
