"""Everything that is needed of Dagster and has no public API. Check it before raising the cap."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import dagster as dg
from dagster._core.definitions import data_version
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.instance import RUNLESS_RUN_ID
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin
from dagster._core.scheduler.instigation import SensorInstigatorData
from dagster._core.storage.event_log import schema
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from sqlalchemy import func, select

DAEMON_MODULE = "dagster._daemon"
_RELOAD_SECONDS = 45


def version_tags(data: object, code: str | None = None) -> dict[str, str]:
    """The tags by which an event that no run made states its versions."""
    tags = {data_version.DATA_VERSION_TAG: str(data)}
    return tags | {data_version.CODE_VERSION_TAG: code} if code else tags


def input_tags(upstream: dg.AssetKey, data: object, last_event_id: int) -> dict[str, str]:
    """Dagster shows a partition as unsynced when its input has a newer event than this one."""
    return {
        data_version.get_input_data_version_tag(upstream): str(data),
        data_version.get_input_event_pointer_tag(upstream): str(last_event_id),
    }


def about_latest_materialization(
    instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation, description: str = ""
) -> dg.AssetCheckEvaluation:
    """The asset graph shows a check's result only beside the materialization that it names."""
    records = instance.fetch_materializations(evaluation.asset_key, limit=1).records
    targets = (
        AssetCheckEvaluationTargetMaterializationData(
            storage_id=last.storage_id, run_id=last.run_id, timestamp=last.timestamp
        )
        for last in records
    )
    return dg.AssetCheckEvaluation(
        asset_key=evaluation.asset_key,
        check_name=evaluation.check_name,
        passed=evaluation.passed,
        metadata=evaluation.metadata,
        target_materialization_data=next(targets, None),
        severity=evaluation.severity,
        description=description or evaluation.description,
        blocking=evaluation.blocking,
    )


def last_failures(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey], *, running_too: bool = False
) -> Iterator[dg.AssetCheckEvaluation]:
    """Of these checks, the results of those that failed when they were last evaluated.

    A check that some run is about to evaluate again is left out, unless `running_too`.
    """
    for summary in instance.event_log_storage.get_asset_check_summary_records(keys).values():
        completed = summary.last_completed_check_execution_record
        if not completed or not (evaluation := completed.evaluation) or evaluation.passed:
            continue
        latest = summary.last_check_execution_record
        run = instance.get_run_by_id(latest.run_id) if latest and latest != completed else None
        if running_too or not run or run.is_finished:
            yield evaluation


def reload_definitions(context: dg.SensorEvaluationContext) -> bool:
    """Ask this sensor's own code server to reload. False if it has none that can."""
    if not isinstance(origin := context.code_location_origin, GrpcServerCodeLocationOrigin):
        return False
    origin.create_client().reload_code(timeout=_RELOAD_SECONDS)
    return True


def sensor_cursor(instance: dg.DagsterInstance, name: str) -> str | None:
    """The cursor that a sensor's last tick left, for code that is not that sensor."""
    for state in instance.all_instigator_state() if instance.schedule_storage else ():
        if state.instigator_name == name and isinstance(
            state.instigator_data, SensorInstigatorData
        ):
            return state.instigator_data.cursor
    return None


def prune_events(instance: dg.DagsterInstance, before: datetime) -> int:
    """Delete old check results and old events that belong to no run. Returns how many events.

    The newest of each kind and date stays, so that an idle table still shows its state.
    """
    storage = instance.event_log_storage
    assert isinstance(storage, SqlEventLogStorage)
    events, checks = schema.SqlEventLogStorageTable, schema.AssetCheckExecutionsTable
    tags = schema.AssetEventTagsTable
    moment, runless = before.replace(tzinfo=None), events.c.run_id == RUNLESS_RUN_ID
    newest_events = (
        select(func.max(events.c.id))
        .where(runless)
        .group_by(events.c.asset_key, events.c.dagster_event_type, events.c.partition)
    )
    newest_checks = select(func.max(checks.c.id)).group_by(checks.c.asset_key, checks.c.check_name)
    old_events = runless & (events.c.timestamp < moment) & events.c.id.not_in(newest_events)
    old_checks = (checks.c.evaluation_event_timestamp < moment) & checks.c.id.not_in(newest_checks)
    with storage.index_connection() as connection:
        doomed = select(events.c.id).where(old_events)
        connection.execute(tags.delete().where(tags.c.event_id.in_(doomed)))
        connection.execute(checks.delete().where(old_checks))
        return connection.execute(events.delete().where(old_events)).rowcount
