"""Dagster's asset checks, one for each entry in the registry of checks."""

from collections.abc import Iterable

import dagster as dg

from trace_platform.checks.model import Check, Verdict
from trace_platform.checks.registry import checks_for
from trace_platform.orchestration.names import asset_key, op_name
from trace_platform.runtime import Platform
from trace_platform.tables.declaration import Table

_MOST_OFFENCES_SHOWN = 100


def asset_checks(tables: Iterable[Table]) -> list[dg.AssetsDefinition]:
    return [_asset_check(check) for check in checks_for(tables)]


def check_result(check: Check, verdict: Verdict) -> dg.AssetCheckResult:
    metadata: dict[str, int | float | dg.TableMetadataValue] = {**verdict.figures}
    if verdict.offences:
        metadata["offences"] = dg.MetadataValue.table(
            [
                dg.TableRecord({"subject": offence.subject, "fault": offence.fault})
                for offence in verdict.offences[:_MOST_OFFENCES_SHOWN]
            ],
            dg.TableSchema([dg.TableColumn("subject"), dg.TableColumn("fault")]),
        )
    return dg.AssetCheckResult(
        asset_key=asset_key(check.asset),
        check_name=check.name,
        passed=verdict.passed,
        # Dagster fails a run only for a check that is both blocking and of this severity.
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=verdict.detail,
        metadata=metadata,
    )


def _asset_check(check: Check) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        check.name,
        asset=asset_key(check.asset),
        description=check.description,
        blocking=check.blocking,
    )

    @dg.multi_asset_check(name=f"{op_name(check.asset)}_{check.name}", specs=[spec])
    def evaluate(platform: dg.ResourceParam[Platform]) -> Iterable[dg.AssetCheckResult]:
        yield check_result(check, check.run(platform))

    return evaluate
