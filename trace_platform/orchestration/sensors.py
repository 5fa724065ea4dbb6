"""Sensors that follow the lake by its logs."""

import json
from collections.abc import Iterator, Sequence

import dagster as dg
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from trace_platform import times
from trace_platform.orchestration.maintenance import REWROTE_TAG, requests_for
from trace_platform.orchestration.platforms import SharedPlatform
from trace_platform.orchestration.runs import skip_reason
from trace_platform.orchestration.table_events import table_events
from trace_platform.postgres import state
from trace_platform.settings import Settings
from trace_platform.tables.declaration import Table

_ON = dg.DefaultSensorStatus.RUNNING
_RELOAD_SECONDS = 45
_RELOAD_AGAIN_SECONDS = 300


def version_sensor(shared_platform: SharedPlatform) -> dg.SensorDefinition:
    @dg.sensor(
        description="Reports each new version of a table that servers write, with no run.",
        default_status=_ON,
    )
    def new_versions(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        reported, events = json.loads(context.cursor or "{}"), []
        with shared_platform.platform() as platform:
            announced = state.table_states(platform.lake.database)
            for name, handle in platform.lake.catalog.handles.items():
                # Derived tables too, so that this process's pins on them move on.
                known = announced.get(handle.snapshot.table_id)
                behind = known.delta_version - handle.snapshot.version if known else 1
                if behind > 0:
                    handle.refresh("background", expected=behind + 1)
                mark = f"{handle.snapshot.table_id[:8]}/{handle.snapshot.version}"
                if handle.table.written_by != "derive" and reported.get(name) != mark:
                    reported[name] = mark
                    events += table_events(platform, name)
        return dg.SensorResult(
            asset_events=events,
            cursor=json.dumps(reported),
            skip_reason="Reported new versions." if events else "No table has a new version.",
        )

    return new_versions


def pressure_sensor(settings: Settings, shared_platform: SharedPlatform) -> dg.SensorDefinition:
    @dg.sensor(
        job_name="compact",
        description="Starts compaction for the tables that have too many small files.",
        minimum_interval_seconds=max(1, int(settings.dagster_compact_interval.total_seconds())),
        default_status=_ON,
    )
    def small_files(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        with shared_platform.platform() as platform:
            answers = list(requests_for("compact", platform.lake, context.instance))
        yield from answers

    return small_files


@dg.sensor(
    job_name="warmup",
    description="Warms the servers after compaction or clustering has replaced files.",
    minimum_interval_seconds=15,
    default_status=_ON,
)
def finished_rewrites(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    # A run that failed on one table may have rewritten the others.
    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    rewrites = dg.RunsFilter(tags={REWROTE_TAG: "true"}, statuses=ended)
    latest = context.instance.get_run_records(rewrites, limit=1, order_by="update_timestamp")
    if not latest or (run_id := latest[0].dagster_run.run_id) == context.cursor:
        return dg.SensorResult(skip_reason="No files were replaced since the last warmup.")
    if reason := skip_reason(context.instance, "warmup"):
        return dg.SensorResult(skip_reason=reason)
    return dg.SensorResult(run_requests=[dg.RunRequest(run_key=run_id)], cursor=run_id)


def dataset_sensor(loaded: Sequence[Table], shared_platform: SharedPlatform) -> dg.SensorDefinition:
    columns = {table.name: table.schema.names for table in loaded}

    @dg.sensor(
        description="Reloads these definitions when a dataset is registered or gains a column.",
        default_status=_ON,
    )
    def new_datasets(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        with shared_platform.platform() as platform:
            tables = {
                name: h.table.schema.names for name, h in platform.lake.catalog.handles.items()
            }
        news = {name: len(names) for name, names in tables.items() if columns.get(name) != names}
        if not news:
            return dg.SkipReason("Every table has its asset.")
        origin, listed = context.code_location_origin, ", ".join(news)
        if not isinstance(origin, GrpcServerCodeLocationOrigin):
            return dg.SkipReason(f"Reload the code location in the UI to see {listed}.")
        # Where a reload does not help, it must not be tried at every tick.
        attempt = json.dumps([news, times.now().timestamp() // _RELOAD_AGAIN_SECONDS])
        if attempt == context.cursor:
            return dg.SkipReason(f"Waiting for a reload to show {listed}.")
        context.update_cursor(attempt)
        origin.create_client().reload_code(timeout=_RELOAD_SECONDS)
        return dg.SkipReason(f"Reloaded the definitions for {listed}.")

    return new_datasets
