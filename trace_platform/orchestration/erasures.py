"""Showing each finished erasure on the asset that it changed, whoever carried it out."""

from datetime import datetime, timedelta

import dagster as dg
from pydantic import BaseModel, ValidationError

from trace_platform import times
from trace_platform.maintenance.erasure.records import Erasure, finished_since
from trace_platform.orchestration.names import asset_key
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.tables.dataset_registry import DATASET_REGISTRY
from trace_platform.tables.datasets import table_name
from trace_platform.tables.trace_spans import TRACE_SPANS

_OVERLAP = timedelta(minutes=15)
"""Each tick looks this far before the last, since the store's clock is not ours."""


class _Cursor(BaseModel):
    """When the last tick looked, and the ids of the erasures that it found."""

    at: datetime
    ids: list[str] = []


@dg.sensor(
    description="Reports each delete, scrub and dropped dataset on its asset.",
    minimum_interval_seconds=120,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def finished_erasures(
    context: dg.SensorEvaluationContext, platform: PlatformResource
) -> dg.SensorResult:
    now = times.now()
    try:
        before = _Cursor.model_validate_json(context.cursor or "")
    except ValidationError:
        before = _Cursor(at=now)
    with platform.for_tick() as opened:
        records = finished_since(opened.lake.store, before.at - _OVERLAP)
    new = [record for record in records if record.id not in before.ids]
    return dg.SensorResult(
        asset_events=[_observation(record) for record in new],
        cursor=_Cursor(at=now, ids=[record.id for record in records]).model_dump_json(),
        skip_reason=f"Reported {', '.join(r.id for r in new)}." if new else "No erasure is new.",
    )


def _observation(record: Erasure) -> dg.AssetObservation:
    """It holds no trace id, since whoever reaches Dagster can read it."""
    metadata: dict[str, str | int] = {"erasure": record.id, "requested_by": record.requested_by}
    match record.kind:
        case "traces":
            table, description = TRACE_SPANS.name, "Traces were erased."
            metadata |= {"erased_traces": len(record.trace_ids), "erased_spans": record.spans}
        case "scrub":
            table, description = TRACE_SPANS.name, "Attributes were scrubbed."
            metadata["attribute_keys"] = ", ".join(record.attribute_keys)
        case "rows":
            table, description = table_name(record.dataset or ""), "Rows were erased."
        case "dataset":
            table, description = DATASET_REGISTRY.name, "A dataset was dropped."
            metadata["dataset"] = record.dataset or ""
    return dg.AssetObservation(asset_key(table), description, metadata)
