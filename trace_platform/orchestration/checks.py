"""Dagster's asset checks, one for each entry in the registry of checks."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from typing import TYPE_CHECKING

import dagster as dg

from trace_platform.checks.context import CheckContext
from trace_platform.checks.model import Check, Verdict
from trace_platform.checks.registry import checks_for
from trace_platform.checks.results import MOST_OFFENCES_SHOWN, CheckResult, evaluate
from trace_platform.orchestration.names import asset_key, op_name
from trace_platform.runtime import Platform
from trace_platform.tables.declaration import Table

if TYPE_CHECKING:
    from trace_platform.checks.latency.checks import LatencyChecks


def asset_checks(tables: Iterable[Table]) -> list[dg.AssetsDefinition]:
    return [_table_checks(table) for table in tables]


def check_result(check: Check, verdict: Verdict) -> dg.AssetCheckResult:
    return outcome_result(CheckResult(check, verdict))


def outcome_result(outcome: CheckResult) -> dg.AssetCheckResult:
    verdict = outcome.verdict
    metadata: dict[str, int | float | dg.TableMetadataValue] = {**verdict.figures}
    if verdict.violations:
        metadata["offences"] = dg.MetadataValue.table(
            [
                dg.TableRecord({"subject": violation.subject, "fault": violation.fault})
                for violation in verdict.violations[:MOST_OFFENCES_SHOWN]
            ],
            dg.TableSchema([dg.TableColumn("subject"), dg.TableColumn("fault")]),
        )
    return dg.AssetCheckResult(
        asset_key=asset_key(outcome.check.asset),
        check_name=outcome.check.name,
        passed=verdict.passed,
        # Dagster fails a run only for a check that is both blocking and of this severity.
        severity=dg.AssetCheckSeverity.ERROR if outcome.blocking else dg.AssetCheckSeverity.WARN,
        description=outcome.detail,
        metadata=metadata,
    )


def _table_checks(table: Table) -> dg.AssetsDefinition:
    key = asset_key(table.name)
    specs = [
        dg.AssetCheckSpec(c.name, asset=key, description=c.description, blocking=c.blocking)
        for c in checks_for([table])
    ]

    @dg.multi_asset_check(name=f"{op_name(table.name)}_checks", specs=specs, can_subset=True)
    def run_checks(
        context: dg.AssetCheckExecutionContext, platform: dg.ResourceParam[Platform]
    ) -> Iterator[dg.AssetCheckResult]:
        selected = {each.name for each in context.selected_asset_check_keys}
        with ExitStack() as stack:
            checks = checks_for([table], cache(lambda: stack.enter_context(closing(_trials()))))
            outcomes = [evaluate(c, CheckContext(platform)) for c in checks if c.name in selected]
        yield from map(outcome_result, outcomes)

    return run_checks


def _trials() -> "LatencyChecks":
    # Slow to import, and most runs need neither.
    from trace_platform.checks.latency.checks import LatencyChecks
    from trace_platform.orchestration.gate_server import serve_in_process

    return LatencyChecks(serve_in_process)
