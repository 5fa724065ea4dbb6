"""Sensors that keep Dagster's picture of the lake current, with no run."""

import json
import time
import zlib

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from trace_platform import times
from trace_platform.lake import Lake
from trace_platform.orchestration.internals import reload_definitions
from trace_platform.orchestration.inventory import Inventory
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.orchestration.table_events import Reported, report_table
from trace_platform.postgres import state

_ON = dg.DefaultSensorStatus.RUNNING
_CURSOR = TypeAdapter(dict[str, Reported])
_TICK_SECONDS = 20
"""Dagster ends a tick after a minute. A long history is reported over several ticks."""
_RELOAD_AGAIN_SECONDS = 300


@dg.sensor(
    description="Reports each table's new dates and versions, its lag and its partition check.",
    default_status=_ON,
)
def new_versions(
    context: dg.SensorEvaluationContext, platform: PlatformResource
) -> dg.SensorResult:
    try:
        before = _CURSOR.validate_json(context.cursor or "{}")
    except ValidationError:  # An older release wrote it, so every date is reported once.
        before = {}
    deadline = time.monotonic() + _TICK_SECONDS
    with platform.for_tick() as opened:
        _catch_up(opened.lake)
        # Upstream tables come first, since the events of the others refer to theirs.
        after = {
            name: report_table(
                context.instance, opened, name, before.get(name, Reported()), deadline
            )
            for name in opened.lake.catalog.handles
        }
    reported = ", ".join(name for name in after if after[name] != before.get(name))
    return dg.SensorResult(
        cursor=_CURSOR.dump_json(after).decode(),
        skip_reason=f"Reported {reported}." if reported else "No table has a new version.",
    )


def reload_sensor(loaded: Inventory) -> dg.SensorDefinition:
    @dg.sensor(
        description="Reloads these definitions when the datasets, dates or alert rules change.",
        default_status=_ON,
    )
    def new_datasets(
        context: dg.SensorEvaluationContext, platform: PlatformResource
    ) -> dg.SkipReason:
        with platform.for_tick() as opened:
            now = Inventory.of(opened.lake)
        if not (news := ", ".join(now.news_since(loaded))):
            return dg.SkipReason("Every table has its asset.")
        # Where a reload does not help, it must not be tried at every tick.
        columns = sum(len(table.schema) for table in now.tables)
        rules = zlib.crc32(repr(now.alert_rules).encode())
        period = times.now().timestamp() // _RELOAD_AGAIN_SECONDS
        attempt = json.dumps([news, columns, rules, period])
        if attempt == context.cursor:
            return dg.SkipReason(f"Waiting for a reload to show {news}.")
        context.update_cursor(attempt)
        if reload_definitions(context):
            return dg.SkipReason(f"Reloaded the definitions for {news}.")
        return dg.SkipReason(f"Reload the code location in the UI to see {news}.")

    return new_datasets


def _catch_up(lake: Lake) -> None:
    """Reads only the logs that Postgres says have grown."""
    announced = state.table_states(lake.database)
    for handle in lake.catalog.handles.values():
        known = announced.get(handle.snapshot.table_id)
        if (behind := known.delta_version - handle.snapshot.version if known else 1) > 0:
            handle.refresh("background", expected=behind + 1)
    lake.catalog.catch_up_with_derived("background")
