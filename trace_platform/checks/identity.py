"""Whether Postgres and the lake belong together. A mistyped URL would otherwise look like new."""

from collections import defaultdict

from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.lake import Lake
from trace_platform.postgres.state import TableState, table_states
from trace_platform.runtime import Platform

_ADVICE = (
    "Check TRACE_PLATFORM_LAKE_URL and TRACE_PLATFORM_POSTGRES_SCHEMA. If both are right, because "
    "the lake was restored or started afresh, run `trace-platform rebuild`."
)


def check_identity(platform: Platform) -> Verdict:
    """Compares the Delta table ids and versions that Postgres has recorded with the lake's."""
    lake, recorded = platform.lake, defaultdict[str, list[TableState]](list)
    if 1 not in lake.database.pending_migrations():
        for state in table_states(lake.database).values():
            recorded[state.name].append(state)
    names = [n for n in lake.catalog.declared if n in recorded and n not in lake.catalog.faults]
    if not names and not lake.catalog.handles:
        return skipped("neither Postgres nor the lake has a table, as in a first deployment")
    if not recorded:
        detail = f"The lake has tables, and Postgres knows none of them. {_ADVICE}"
        return Verdict(passed=False, detail=detail, only_warns=True)
    violations = [Violation(n, fault) for n in names if (fault := _fault(lake, n, recorded[n]))]
    figures = {"sample_size": len(names), "offending_tables": len(violations)}
    if not violations:
        detail = f"The {len(names)} tables that Postgres knows are this lake's."
        return Verdict(passed=True, detail=detail, figures=figures)
    detail = (
        f"Postgres disagrees with the lake on {len(violations)} of {len(names)} tables: "
        f"{violations[0]}. {_ADVICE}"
    )
    return Verdict(passed=False, detail=detail, figures=figures, violations=violations)


def _fault(lake: Lake, name: str, recorded: list[TableState]) -> str | None:
    """Postgres may know several tables of one name, since a table can be made anew."""
    if name not in lake.catalog.handles:
        return "is missing from the lake"
    # Postgres was read first, so a log that is read now cannot be behind it by a race.
    snapshot = lake.catalog.handle(name).refresh("background")
    versions = {state.table_id: state.delta_version for state in recorded}
    if snapshot.table_id not in versions:
        return "has another id in this lake"
    if snapshot.version < (version := versions[snapshot.table_id]):
        return f"is at version {snapshot.version} in the lake, and at {version} in Postgres"
    # Any command that is run once with a mistyped URL creates empty tables there.
    if snapshot.table.written_by == "ingest" and not snapshot.version and any(versions.values()):
        return "is empty here, and has been written to in another lake"
    return None
