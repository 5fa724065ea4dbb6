"""Dagster's asset checks, one for each entry in the registry of checks."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from typing import TYPE_CHECKING

import dagster as dg

from trace_platform.checks.context import CheckContext
from trace_platform.checks.model import Check
from trace_platform.checks.registry import (
    FRESHNESS_CHECK,
    PARTITION_CHECK,
    RETENTION_CHECK,
    checks_for,
)
from trace_platform.checks.results import MOST_OFFENCES_SHOWN, CheckResult, evaluate
from trace_platform.orchestration.assets import is_computed
from trace_platform.orchestration.internals import about_latest_materialization, last_failures
from trace_platform.orchestration.names import asset_key, op_name
from trace_platform.orchestration.resources import PlatformResource
from trace_platform.runtime import Platform
from trace_platform.tables.declaration import Table

if TYPE_CHECKING:
    from trace_platform.checks.latency.checks import LatencyChecks

RETRY_SENSOR = "failed_checks_and_dates"
WATCHED_CHECKS = (PARTITION_CHECK, FRESHNESS_CHECK)
"""The Delta log settles these, so a sensor evaluates them with no run."""
_PARTITION_TAGS = ("dagster/partition", "dagster/asset_partition_range")
_REPEATED = "Still failing, as of its last evaluation. "
_WHILE_FAILING = (
    dg.AutomationCondition.check_failed()
    & dg.AutomationCondition.cron_tick_passed("*/15 * * * *")
    & ~dg.AutomationCondition.in_progress()
).with_label("run again every 15 minutes while it fails")


def definitions(tables: Iterable[Table]) -> dg.Definitions:
    retries = dg.AutomationConditionSensorDefinition(
        RETRY_SENSOR,
        target=dg.AssetSelection.all() | dg.AssetSelection.all_asset_checks(),
        description="Runs failed checks and failed dates again, by their automation conditions.",
        minimum_interval_seconds=300,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    return dg.Definitions(
        asset_checks=[_table_checks(table) for table in tables], sensors=[retries]
    )


def evaluations(
    instance: dg.DagsterInstance, outcomes: Iterable[CheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """A skipped check has none: it must neither turn green nor clear an earlier failure."""
    for outcome in outcomes:
        if not outcome.verdict.skipped:
            yield about_latest_materialization(instance, _evaluation(outcome))


def report(instance: dg.DagsterInstance, outcomes: Iterable[CheckResult]) -> None:
    """Record results that no run of a check has given."""
    for evaluation in evaluations(instance, outcomes):
        instance.report_runless_asset_event(evaluation)


def repeat_failures(instance: dg.DagsterInstance, table: Table) -> None:
    """Keep failed checks red. Dagster hides every result that predates a materialization."""
    for failure in last_failures(instance, _keys(checks_for([table]))):
        description = _REPEATED + (failure.description or "").removeprefix(_REPEATED)
        current = about_latest_materialization(instance, failure, description)
        if current.target_materialization_data != failure.target_materialization_data:
            instance.report_runless_asset_event(current)


def retry_failures(instance: dg.DagsterInstance, platform: Platform, table: Table) -> None:
    """Evaluate a table's failed checks again, after work that may have mended them."""
    checks = [check for check in checks_for([table]) if not check.measures]
    failed = {failure.check_name for failure in last_failures(instance, _keys(checks))}
    report(instance, (evaluate(c, CheckContext(platform)) for c in checks if c.name in failed))


def _keys(checks: Iterable[Check]) -> list[dg.AssetCheckKey]:
    return [dg.AssetCheckKey(asset_key(check.asset), check.name) for check in checks]


def _evaluation(outcome: CheckResult) -> dg.AssetCheckEvaluation:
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
    return dg.AssetCheckEvaluation(
        asset_key=asset_key(outcome.check.asset),
        check_name=outcome.check.name,
        passed=verdict.passed,
        # Dagster fails a run only for a check that is both blocking and of this severity.
        severity=dg.AssetCheckSeverity.ERROR if outcome.blocking else dg.AssetCheckSeverity.WARN,
        description=outcome.detail,
        metadata=metadata,
        blocking=outcome.blocking,
    )


def _result(evaluation: dg.AssetCheckEvaluation) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=evaluation.asset_key,
        check_name=evaluation.check_name,
        passed=evaluation.passed,
        severity=evaluation.severity,
        description=evaluation.description,
        metadata=evaluation.metadata,
    )


def _spec(check: Check) -> dg.AssetCheckSpec:
    # A new sample could miss the fault, and so turn the check green with nothing mended.
    # A preview of retention reads every date that would be thinned.
    dear = check.measures or check.name == RETENTION_CHECK
    retried = not (check.samples or dear or check.name in WATCHED_CHECKS)
    return dg.AssetCheckSpec(
        check.name,
        asset=asset_key(check.asset),
        description=check.description,
        blocking=check.blocking,
        automation_condition=_WHILE_FAILING if retried else None,
    )


def _table_checks(table: Table) -> dg.AssetsDefinition:
    specs = [_spec(check) for check in checks_for([table])]

    @dg.multi_asset_check(name=f"{op_name(table.name)}_checks", specs=specs, can_subset=True)
    def run_checks(
        context: dg.AssetCheckExecutionContext, platform: PlatformResource
    ) -> Iterator[dg.AssetCheckResult]:
        selected = {each.name for each in context.selected_asset_check_keys}
        # Dagster adds an asset's checks to each run of a backfill, where timing reads is no use.
        backfills = any(tag.startswith(_PARTITION_TAGS) for tag in context.run.tags)
        with ExitStack() as stack:
            meters = cache(lambda: stack.enter_context(closing(_latency_checks())))
            checks = [check for check in checks_for([table], meters) if check.name in selected]
            inspected = CheckContext(platform.for_run())
            if backfills and is_computed(table):
                _report_after_backfill(context.instance, inspected, table, checks)
                return
            outcomes = [evaluate(c, inspected) for c in checks if not (backfills and c.measures)]
        judged = [outcome for outcome in outcomes if not outcome.verdict.skipped]
        yield from (_result(_evaluation(outcome)) for outcome in judged)
        left = set(_keys(checks)).difference(_keys(outcome.check for outcome in judged))
        yield from map(_result, last_failures(context.instance, [*left], running_too=True))

    return run_checks


def _report_after_backfill(
    instance: dg.DagsterInstance, inspected: CheckContext, table: Table, checks: list[Check]
) -> None:
    """Apart from the run. A check judges every date, so it must not fail the backfill of a few."""
    for name in (table.name, *table.upstream):  # Other runs may have mended other dates.
        inspected.platform.lake.catalog.handle(name).refresh("maintenance")
    outcomes = [evaluate(check, inspected) for check in checks if not check.measures]
    judged = [outcome.check for outcome in outcomes if not outcome.verdict.skipped]
    left = _keys(check for check in checks if check not in judged)
    for failure in last_failures(instance, left, running_too=True):
        instance.report_runless_asset_event(about_latest_materialization(instance, failure))
    report(instance, outcomes)


def _latency_checks() -> "LatencyChecks":
    # Slow to import, and most runs need neither.
    from trace_platform.checks.latency.checks import LatencyChecks
    from trace_platform.orchestration.gate_server import serve_in_process

    return LatencyChecks(serve_in_process)
