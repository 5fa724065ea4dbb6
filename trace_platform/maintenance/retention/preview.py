"""How much a changed retention policy would delete, for the gate to warn of."""

from dataclasses import dataclass
from typing import cast

from trace_platform.datasets.registry import refresh_registered
from trace_platform.lake import Lake
from trace_platform.maintenance.job import Details, Job, TaskOptions
from trace_platform.maintenance.retention.policy import policy_checksum
from trace_platform.maintenance.retention.wanted import require_valid_rules
from trace_platform.maintenance.retention_periods import retention_of
from trace_platform.maintenance.tasks import retention
from trace_platform.storage.format import RETENTION_POLICY
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import workload


@dataclass(frozen=True, kw_only=True)
class PolicyEffect:
    """What the next retention run would delete."""

    rows: dict[str, int]
    """By table, for the tables that would lose some."""
    size: int
    """In bytes."""
    traces: int | None
    """None where whole dates go, since their traces are not counted."""
    kept: list[str]
    """A line for each rule, with how much it keeps."""

    def describe(self) -> str:
        rows = ", ".join(f"{count:,} rows of {name}" for name, count in self.rows.items())
        traces = f"{self.traces:,} traces and " if self.traces else ""
        kept = f" It would keep: {'; '.join(self.kept)}." if self.kept else ""
        return (
            "The retention settings are not those that were last applied. The next run would "
            f"delete {traces}{self.size:,} bytes: {rows}.{kept}"
        )


@workload("maintenance")
def changed_policy(lake: Lake) -> PolicyEffect | None:
    """None if these settings were the last to be applied, or would delete nothing.

    It only reads. It raises `InvalidInputError` for settings that retention would refuse.
    """
    require_valid_rules(lake.settings)
    retention_of(lake, TRACE_SPANS)
    spans = lake.catalog.handle(TRACE_SPANS).refresh("maintenance")
    if spans.transactions.get(RETENTION_POLICY) == policy_checksum(lake.settings):
        return None
    if any(name.startswith("datasets/") for name in lake.settings.table_retention):
        refresh_registered(lake.datasets, "maintenance")
    with lake.catalog.reading():
        runs = {name: _dry_run(lake, name) for name in list(lake.catalog.handles)}
    losing = {name: details for name, details in runs.items() if details.get("rows_dropped")}
    if not losing:
        return None
    return PolicyEffect(
        rows={name: cast(int, details["rows_dropped"]) for name, details in losing.items()},
        size=sum(cast(int, details["bytes_dropped"]) for details in losing.values()),
        traces=cast(int | None, runs[TRACE_SPANS.name].get("traces_dropped")),
        kept=cast(list[str], runs[TRACE_SPANS.name].get("kept", [])),
    )


def _dry_run(lake: Lake, table_name: str) -> Details:
    lake.catalog.handle(table_name).refresh("maintenance")
    return retention.expire(Job(lake, "retention", table_name, TaskOptions(dry_run=True))).details
