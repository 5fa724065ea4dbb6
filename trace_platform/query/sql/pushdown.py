"""Reads, from DataFusion's optimized plan, what each scan may leave out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from datafusion import Expr, SessionConfig, SessionContext
from pyarrow import types

from trace_platform.query.sql.messages import Scan, Source
from trace_platform.storage.delta.files import Value
from trace_platform.storage.scan.expressions import (
    Attribute,
    Compare,
    Expression,
    OneOf,
    Operator,
    Or,
    all_of,
    any_of,
    conjuncts,
)
from trace_platform.tables.attribute_scopes import AttributeScope
from trace_platform.tables.declaration import VERSION_COLUMN
from trace_platform.tables.trace_spans import TRACE_SPANS

_ATTRIBUTE_MAPS: dict[str, AttributeScope] = {
    "attributes": "span",
    "resource_attributes": "resource",
    "scope_attributes": "scope",
}
_MIRRORED: dict[str, Operator] = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_ALTERNATIVES = 64


@dataclass(frozen=True)
class _Stored:
    """A table's column, or the value under some key of a map column."""

    field: pa.Field
    of_spans: bool
    key: str | None = None


@dataclass(frozen=True)
class _Chain:
    """A scan, and the steps above it that only drop rows or rename columns."""

    scan: Scan
    names: Mapping[str, _Stored]
    most_rows: int


def narrowed_scans(plan: Any, sources: Mapping[str, Source]) -> list[Scan]:
    """For each source and set of columns, one scan whose rows do wherever the plan reads those.

    A running scan is known only by its columns, so it cannot have filters of its own.
    """
    shown = plan.display_indent()
    labels = {source.name: label for label, source in sources.items()}
    alike: dict[tuple[str, tuple[str, ...]], list[Scan]] = {}
    for scan in _scans(plan, sources):
        alike.setdefault((scan.source, scan.columns), []).append(scan)
    return [
        scans[0] if len(scans) == 1 else Scan(name, columns, _either([s.filters for s in scans]))
        for (name, columns), scans in alike.items()
        # The text also shows the subqueries that Python cannot reach, whose filters are unknown.
        if shown.count(f"TableScan: {labels[name]} projection=[{', '.join(columns)}]") == len(scans)
    ]


def _scans(plan: Any, sources: Mapping[str, Source]) -> list[Scan]:
    found: list[Scan] = []
    if chain := _walk(plan, sources, found):
        found.append(chain.scan)
    return found


def _walk(plan: Any, sources: Mapping[str, Source], found: list[Scan]) -> _Chain | None:
    """The chain that ends at this step. Those that end below it go in `found`."""
    kind = plan.display().partition(":")[0]
    if kind == "TableScan":
        return _start(plan.to_variant(), sources)
    expressions = []
    if kind == "Filter":
        expressions = [plan.to_variant().predicate()]
    elif kind == "Projection":
        expressions = plan.to_variant().projections()
    if "<subquery>" in plan.display():
        for subquery in (inner for each in expressions for inner in _subqueries(each)):
            found += _scans(subquery, sources)

    chains = [chain for below in plan.inputs() if (chain := _walk(below, sources, found))]
    for chain in chains:
        if kind == "Filter" and chain.scan.limit is None:
            filters = [*chain.scan.filters, *_implied(expressions[0], chain.names)]
            return replace(chain, scan=replace(chain.scan, filters=filters))
        if kind == "Projection":
            return replace(chain, names=dict(_projected(expressions, chain.names)))
        # A limit that can be reached decides which rows a filter above it sees.
        if kind == "SubqueryAlias" or plan.display() == f"Limit: skip=0, fetch={chain.most_rows}":
            return chain
    found += (chain.scan for chain in chains)
    return None


def _start(scan: Any, sources: Mapping[str, Source]) -> _Chain | None:
    if not (source := sources.get(scan.fqn()[2])) or scan.fqn()[1] == "information_schema":
        return None
    columns = tuple(name for _, name in scan.projection())
    limit = scan.fetch() if (scan.fetch() or source.most_rows) < source.most_rows else None
    # Nulls in a file's commit_version stand for a value, so its statistics are no guide.
    of_spans = source.name == TRACE_SPANS.name
    names = {n: _Stored(source.schema.field(n), of_spans) for n in columns if n != VERSION_COLUMN}
    return _Chain(Scan(source.name, columns, (), limit), names, source.most_rows)


def _subqueries(expression: Any) -> Iterator[Any]:
    match expression.variant_name():
        case "ScalarSubquery":
            # Python cannot look into one, but alone in a plan it can be had as a join.
            option = "datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery"
            one_row = SessionContext(SessionConfig({option: "false"})).sql("SELECT 1")
            yield one_row.select(Expr(expression).alias("value")).optimized_logical_plan()
        case "BinaryExpr" | "Alias" | "Cast" | "ScalarFunction":
            for operand in _operands(expression):
                yield from _subqueries(operand)


def _operands(expression: Any) -> list[Any]:
    if expression.variant_name() == "Alias":
        return [expression.to_variant().expr()]
    return list(expression.rex_call_operands())


def _projected(
    expressions: Sequence[Any], names: Mapping[str, _Stored]
) -> Iterator[tuple[str, _Stored]]:
    for expression in expressions:
        kind = expression.variant_name()
        if kind in ("Column", "Alias") and (stored := _stored(expression, names)):
            variant = expression.to_variant()
            yield variant.name() if kind == "Column" else variant.alias(), stored


def _stored(expression: Any, names: Mapping[str, _Stored]) -> _Stored | None:
    match expression.variant_name():
        case "Column":
            return names.get(expression.to_variant().name())
        case "Alias":
            return _stored(_operands(expression)[0], names)
        case "ScalarFunction" if expression.rex_call_operator() == "get_field":
            owner, *keys = _operands(expression)
            stored = _stored(owner, names)
            if stored and len(keys) == 1 and stored.field.type == pa.map_(pa.string(), pa.string()):
                key = _value(keys[0], pa.string())
                return replace(stored, key=key) if isinstance(key, str) else None
    return None


def _implied(condition: Any, names: Mapping[str, _Stored]) -> list[Expression]:
    """Filters that every row passes for which the condition is true."""
    match condition.variant_name():
        case "Alias":
            return _implied(_operands(condition)[0], names)
        case "InList" if not (among := condition.to_variant()).negated():
            return _compared(_stored(among.expr(), names), "=", among.list())
        case "BinaryExpr":
            operator, (left, right) = condition.to_variant().op(), _operands(condition)
            if operator == "AND":
                return [*_implied(left, names), *_implied(right, names)]
            if operator == "OR":
                return _either([_implied(left, names), _implied(right, names)])
            if operator in _MIRRORED:
                return [
                    *_compared(_stored(left, names), operator, [right]),
                    *_compared(_stored(right, names), _MIRRORED[operator], [left]),
                ]
    return []


def _compared(
    stored: _Stored | None, operator: Operator, literals: Sequence[Any]
) -> list[Expression]:
    if stored is None:
        return []
    name, kind = stored.field.name, pa.string() if stored.key is not None else stored.field.type
    values = [value for each in literals if (value := _value(each, kind)) is not None]
    if not values or len(values) < len(literals):
        return []
    if stored.key is not None:
        if operator != "=" or not stored.of_spans or name not in _ATTRIBUTE_MAPS:
            return []
        scopes = (_ATTRIBUTE_MAPS[name],)
        return [any_of(Attribute(stored.key, "whole_text", value, scopes) for value in values)]
    if operator != "=":
        return [Compare(name, operator, values[0])]
    if types.is_string(kind):
        return [OneOf(name, map(str, values))]
    return [Compare(name, ">=", min(values)), Compare(name, "<=", max(values))]


def _value(literal: Any, kind: pa.DataType) -> Value | None:
    if literal.variant_name() != "Literal":
        return None
    scalar = literal.python_value()
    if types.is_string(kind) and scalar.type in (kind, pa.string_view(), pa.large_string()):
        return None if not scalar.is_valid else str(scalar.as_py())
    if scalar.type != kind or not scalar.is_valid:
        return None
    if types.is_integer(kind):
        return int(scalar.as_py())
    return int(scalar.value) if types.is_timestamp(kind) or types.is_date32(kind) else None


def _either(alternatives: Sequence[Sequence[Expression]]) -> list[Expression]:
    flat = [
        inner
        for some in alternatives
        for inner in (
            [[*conjuncts(each)] for each in some[0].operands]
            if len(some) == 1 and isinstance(some[0], Or)
            else [some]
        )
    ]
    if not all(flat):
        return []
    # Where every alternative names values of one column, that filter can use bounds, and mask rows.
    listed = [{f.column: f.values for f in some if isinstance(f, OneOf)} for some in flat]
    shared: list[Expression] = [
        OneOf(column, (value for each in listed for value in each[column]))
        for column in listed[0]
        if all(column in each for each in listed)
    ]
    if len(flat) > _MOST_ALTERNATIVES or (shared and all(len(some) == 1 for some in flat)):
        return shared
    return [*shared, any_of(map(all_of, flat))]
