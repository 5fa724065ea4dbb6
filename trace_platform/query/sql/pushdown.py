"""Reads, from DataFusion's optimized plan, what each scan may leave out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyarrow import types

from trace_platform.query.sql.messages import ATTRIBUTE_MAPS, Scan, Source
from trace_platform.query.sql.plans import is_plain_limit, kind_of, operands, scan_count, subqueries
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
from trace_platform.tables.declaration import VERSION_COLUMN

_MIRRORED: dict[str, Operator] = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_ALTERNATIVES = 64
_MOST_KEYS = 16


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
    of_spans: bool


def narrowed_scans(plan: Any, sources: Mapping[str, Source]) -> list[Scan]:
    """For each source and set of columns, one scan whose rows do wherever the plan reads those.

    A running scan is known only by its columns, so it cannot have filters of its own.
    """
    labels = {source.name: label for label, source in sources.items()}
    alike: dict[tuple[str, tuple[str, ...]], list[Scan]] = {}
    for scan in _scans(plan, sources):
        alike.setdefault((scan.source, scan.columns), []).append(scan)
    return [
        _shared(scans)
        for (name, columns), scans in alike.items()
        # A scan that Python cannot reach has filters that are unknown.
        if scan_count(plan, labels[name], columns) == len(scans)
    ]


def _shared(scans: Sequence[Scan]) -> Scan:
    """One scan that serves for all of these."""
    if len(scans) == 1:
        return scans[0]
    map_keys = {
        name: frozenset(key for scan in scans for key in scan.map_keys[name])
        for name in scans[0].map_keys
        if all(name in scan.map_keys for scan in scans)
    }
    filters = _either([scan.filters for scan in scans])
    return Scan(scans[0].source, scans[0].columns, filters, map_keys=map_keys)


def _scans(plan: Any, sources: Mapping[str, Source]) -> list[Scan]:
    found: list[Scan] = []
    if chain := _walk(plan, sources, found):
        found.append(chain.scan)
    return found


def _walk(plan: Any, sources: Mapping[str, Source], found: list[Scan]) -> _Chain | None:
    """The chain that ends at this step. Those that end below it go in `found`."""
    kind = kind_of(plan)
    if kind == "TableScan":
        return _start(plan.to_variant(), sources)
    expressions = []
    if kind == "Filter":
        expressions = [plan.to_variant().predicate()]
    elif kind == "Projection":
        expressions = plan.to_variant().projections()
    for subquery in (inner for each in expressions for inner in subqueries(each)):
        found += _scans(subquery, sources)

    chains = [chain for below in plan.inputs() if (chain := _walk(below, sources, found))]
    for chain in chains:
        if kind == "Filter" and chain.scan.limit is None:
            filters = [*chain.scan.filters, *_implied(expressions[0], chain.names)]
            return replace(chain, scan=replace(chain.scan, filters=filters))
        if kind == "Projection":
            scan = chain.scan
            if chain.of_spans and kind_of(plan.inputs()[0]) == "TableScan":
                scan = replace(scan, map_keys=_keys_used(expressions))
            return replace(chain, scan=scan, names=dict(_projected(expressions, chain.names)))
        # A limit that can be reached decides which rows a filter above it sees.
        if kind == "SubqueryAlias" or (kind == "Limit" and is_plain_limit(plan, chain.most_rows)):
            return chain
    found += (chain.scan for chain in chains)
    return None


def _start(scan: Any, sources: Mapping[str, Source]) -> _Chain | None:
    if not (source := sources.get(scan.fqn()[2])) or scan.fqn()[1] == "information_schema":
        return None
    columns = tuple(name for _, name in scan.projection())
    limit = scan.fetch() if (scan.fetch() or source.most_rows) < source.most_rows else None
    # Nulls in a file's commit_version stand for a value, so its statistics are no guide.
    of_spans = source.of_spans
    names = {n: _Stored(source.schema.field(n), of_spans) for n in columns if n != VERSION_COLUMN}
    return _Chain(Scan(source.name, columns, (), limit), names, source.most_rows, of_spans)


def _keys_used(expressions: Sequence[Any]) -> dict[str, frozenset[str]]:
    """Of the attribute maps that a projection only subscripts.

    DataFusion moves every subscript that it can into one projection just above the scan, and
    there passes on the maps that are used in any other way.
    """
    keys = defaultdict[str, frozenset[str]](frozenset)
    whole = set[str]()
    waiting = list(expressions)
    while waiting:
        expression = waiting.pop()
        match expression.variant_name():
            case "Column":
                whole.add(expression.to_variant().name())
            case "ScalarFunction" if subscript := _subscript(expression):
                keys[subscript[0]] |= {subscript[1]}
            case "Alias" | "BinaryExpr" | "Cast" | "TryCast" | "ScalarFunction":
                waiting += operands(expression)
            case kind if kind != "Literal":
                return {}
    return {
        name: used
        for name, used in keys.items()
        if name in ATTRIBUTE_MAPS and name not in whole and len(used) <= _MOST_KEYS
    }


def _subscript(call: Any) -> tuple[str, str] | None:
    """The column and key of `column['key']`."""
    if call.rex_call_operator() == "get_field":
        owner, *keys = operands(call)
        key = _value(keys[0], pa.string())
        if owner.variant_name() == "Column" and len(keys) == 1 and isinstance(key, str):
            return owner.to_variant().name(), key
    return None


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
            return _stored(operands(expression)[0], names)
        case "ScalarFunction" if expression.rex_call_operator() == "get_field":
            owner, *keys = operands(expression)
            stored = _stored(owner, names)
            if stored and len(keys) == 1 and stored.field.type == pa.map_(pa.string(), pa.string()):
                key = _value(keys[0], pa.string())
                return replace(stored, key=key) if isinstance(key, str) else None
    return None


def _implied(condition: Any, names: Mapping[str, _Stored]) -> list[Expression]:
    """Filters that every row passes for which the condition is true."""
    match condition.variant_name():
        case "Alias":
            return _implied(operands(condition)[0], names)
        case "InList" if not (among := condition.to_variant()).negated():
            return _compared(_stored(among.expr(), names), "=", among.list())
        case "BinaryExpr":
            operator, (left, right) = condition.to_variant().op(), operands(condition)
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
        if operator != "=" or not stored.of_spans or name not in ATTRIBUTE_MAPS:
            return []
        scopes = (ATTRIBUTE_MAPS[name],)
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
