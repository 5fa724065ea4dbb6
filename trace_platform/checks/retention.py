"""Whether the retention settings can be applied, and what a change to them would delete."""

from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.errors import InvalidInputError, PlatformError
from trace_platform.maintenance.retention.preview import changed_policy
from trace_platform.maintenance.retention.wanted import require_valid_rules
from trace_platform.maintenance.retention_periods import retention_of
from trace_platform.runtime import Platform
from trace_platform.tables.trace_spans import TRACE_SPANS


def check_retention(platform: Platform) -> Verdict:
    """Deleting may be just what is meant, so that only warns."""
    lake = platform.lake
    try:
        require_valid_rules(platform.settings)
        if TRACE_SPANS.name not in lake.catalog.handles:
            return skipped(f"{TRACE_SPANS.name} does not exist yet in this lake")
        retention_of(lake, TRACE_SPANS)
    except InvalidInputError as error:
        return Verdict(passed=False, detail=f"Retention cannot run: {error}")
    try:
        effect = changed_policy(lake)
    except PlatformError as error:  # Such as a Postgres schema that awaits its migration.
        detail = f"What the retention settings would delete is not known: {error}"
        return Verdict(passed=False, only_warns=True, detail=detail)
    if not effect:
        detail = "The retention settings are those last applied, or they delete nothing now."
        return Verdict(passed=True, detail=detail, figures={"rows_to_drop": 0, "bytes_to_drop": 0})
    return Verdict(
        passed=False,
        only_warns=True,
        detail=f"{effect.describe()} If that is not meant, correct them before you release.",
        figures={"rows_to_drop": sum(effect.rows.values()), "bytes_to_drop": effect.size},
        violations=[Violation(name, f"would lose {n:,} rows") for name, n in effect.rows.items()],
    )
