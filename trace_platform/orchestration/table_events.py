"""What a sensor reports of a table with no run: its figures, and its partition check."""

from contextlib import suppress

import dagster as dg

from trace_platform.checks.registry import checks_for
from trace_platform.errors import QueryLimitError
from trace_platform.orchestration.assets import table_figures
from trace_platform.orchestration.checks import check_result
from trace_platform.orchestration.names import PARTITION_CHECK, asset_key
from trace_platform.runtime import Platform
from trace_platform.settings.kinds import MIB
from trace_platform.storage.scan.budget import Budget

AssetEvent = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


def table_events(platform: Platform, name: str, description: str | None = None) -> list[AssetEvent]:
    """The check comes too, since the UI shows only checks newer than the last materialization."""
    snapshot, key = platform.lake.catalog.snapshot(name), asset_key(name)
    events: list[AssetEvent] = [dg.AssetMaterialization(key, description, table_figures(snapshot))]
    [check] = [check for check in checks_for([snapshot.table]) if check.name == PARTITION_CHECK]
    # The log's statistics settle our own files. Reading many of another tool's is left to a run.
    budget = Budget(scan_bytes=8 * MIB, memory_bytes=64 * MIB, seconds=2, ids=0)
    with suppress(QueryLimitError), budget.applied():
        result = check_result(check, check.run(platform))
        evaluation = dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=check.name,
            passed=result.passed,
            metadata=result.metadata,
            severity=result.severity,
            description=result.description,
            blocking=check.blocking,
        )
        events.append(evaluation)
    return events
