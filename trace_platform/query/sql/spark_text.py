"""Checks a statement in Spark's dialect, and points its table names at temporary views."""

from collections.abc import Mapping

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from trace_platform.errors import InvalidInputError
from trace_platform.storage.delta.snapshot import Snapshot
from trace_platform.tables.datasets import OWN_CATALOG

_WRITES = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.QueryTransform)
_ROW_FUNCTIONS = ("range", "explode", "generate_series")


def with_views(text: str, tables: Mapping[str, Snapshot]) -> tuple[str, dict[str, Snapshot]]:
    """The text with only datasets' names changed, and the snapshot that each view must show."""
    query = _parsed(text)
    own_names = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    views, edits = {}, []
    for table in query.find_all(exp.Table):
        if isinstance(table.this, exp.Func):
            if (table.this.name or table.this.sql_name()).lower() in _ROW_FUNCTIONS:
                continue
            raise InvalidInputError(f"Only {', '.join(_ROW_FUNCTIONS)} may stand for a table.")
        spelled = ".".join(part.name.lower() for part in table.parts)
        name = spelled.removeprefix(f"{OWN_CATALOG}.").removeprefix("public.")
        name = spelled if spelled in tables else name
        if name not in tables:
            if spelled not in own_names or len(table.parts) > 1:
                raise InvalidInputError(f"There is no table {spelled[:200]!r}.")
            continue
        view = f"dataset_{list(tables).index(name)}" if "." in name else name
        views[view] = tables[name]
        if view != spelled:
            # The last part stays usable as a qualifier.
            alias = "" if table.alias else f" AS `{table.name}`"
            edits.append((table.parts[0].meta["start"], table.parts[-1].meta["end"], view + alias))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end + 1 :]
    return text, views


def _parsed(text: str) -> exp.Query:
    try:
        statements = [each for each in sqlglot.parse(text, "spark") if each]
    except (SqlglotError, RecursionError) as error:
        raise InvalidInputError(f"The statement is not Spark SQL: {error}".split("\n")[0]) from None
    match statements:
        case [exp.Query() as query] if not query.find(*_WRITES):
            return query
    raise InvalidInputError("SQL is read-only here: only one query is run.")
