"""Whether this release can use what is stored."""

from typing import Any

import orjson

from trace_platform.checks.model import Verdict, Violation
from trace_platform.errors import IncompatibleError
from trace_platform.runtime import Platform
from trace_platform.storage.delta.metadata import schema_string
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.storage.format import FORMAT_PROPERTY
from trace_platform.tables.datasets import DatasetTable


def check_format(platform: Platform, name: str) -> Verdict:
    """Whether this release can write to the table. One that it cannot read fails to open."""
    snapshot = platform.lake.catalog.snapshot(name)
    stored, ours = _format(snapshot), snapshot.table.format_version
    figures = {"stored_version": stored, "release_version": ours}
    try:
        snapshot.require_writable()
    except IncompatibleError as error:
        return Verdict(passed=False, detail=str(error), figures=figures)
    detail = f"The table has format version {stored}, and this release, at {ours}, can use it."
    return Verdict(passed=True, detail=detail, figures=figures)


def check_schema(platform: Platform, name: str) -> Verdict:
    snapshot = platform.lake.catalog.snapshot(name)
    table = snapshot.table
    stored, ours = _types(snapshot.metadata["schemaString"]), _types(schema_string(table.schema))
    changed = [
        Violation(column, f"is stored as {stored[column]}, not as {kind}")
        for column, kind in ours.items()
        if stored.get(column, kind) != kind
    ]
    missing = [Violation(column, "is missing") for column in ours if column not in stored]
    unknown = [Violation(c, "is unknown to this release") for c in stored if c not in ours]
    figures = {"columns": len(stored), "offending_columns": len(changed + missing + unknown)}
    if not (violations := changed + missing + unknown):
        return Verdict(passed=True, detail="Every column is as declared.", figures=figures)

    if not changed and not unknown and isinstance(table, DatasetTable):
        harmless, advice = True, "The dataset's next insert or registration adds it."
    elif not changed and not unknown and _format(snapshot) < table.format_version:
        harmless, advice = True, "This release adds it when it first derives the table."
    elif not changed and not missing and _format(snapshot) > table.format_version:
        harmless, advice = True, "A newer release added it, so this one will not rewrite the table."
    else:
        harmless = False
        advice = (
            "Deploy the release that wrote the table, or move its folder away, let trace-platform "
            "create it, and load its rows again."
        )
    detail = f"The column {violations[0]}. {advice}"
    return Verdict(
        passed=False, detail=detail, figures=figures, violations=violations, only_warns=harmless
    )


def check_control_schema(platform: Platform) -> Verdict:
    database = platform.lake.database
    try:
        pending = database.pending_migrations()
    except IncompatibleError as error:
        return Verdict(passed=False, detail=str(error))
    if not pending:
        state = "needs no migration"
    elif 1 in pending:
        state = "does not exist yet; this release creates it when it starts"
    else:
        state = f"lacks version {', '.join(map(str, pending))}, which this release applies at start"
    detail = f"The Postgres schema {database.schema} {state}."
    return Verdict(passed=True, detail=detail, figures={"pending_migrations": len(pending)})


def _format(snapshot: Snapshot) -> int:
    return int(snapshot.properties.get(FORMAT_PROPERTY, 1))


def _types(schema: str) -> dict[str, str]:
    return {field["name"]: _spelled(field["type"]) for field in orjson.loads(schema)["fields"]}


def _spelled(kind: Any) -> str:
    """A Delta type, without comments or nullability."""
    match kind:
        case {"fields": fields}:
            inner = ", ".join(f"{field['name']}: {_spelled(field['type'])}" for field in fields)
            return f"struct<{inner}>"
        case {"elementType": element}:
            return f"list<{_spelled(element)}>"
        case {"keyType": key, "valueType": value}:
            return f"map<{_spelled(key)}, {_spelled(value)}>"
    return str(kind)
