"""The names and values with which Grafana completes a query. Tempo calls any field a tag."""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.query.attribute_values import (
    LONGEST_VALUE_BYTES,
    MAX_VALUES,
    SAMPLED_SPANS,
    AttributeValues,
)
from trace_platform.query.context import QueryContext
from trace_platform.query.engine import Engine
from trace_platform.query.model import Answer, WindowQuery
from trace_platform.query.search.names import AttributeKeys
from trace_platform.query.selection import Selection
from trace_platform.query.tempo.parameters import Parameters
from trace_platform.query.traceql.evaluation.batch import STORED_SCOPES
from trace_platform.query.traceql.language import syntax
from trace_platform.query.traceql.language.parser import parse
from trace_platform.query.traceql.metrics.query import TraceQLMetrics
from trace_platform.query.traceql.pushdown import is_exact, requirements
from trace_platform.storage.scan.expressions import ALWAYS, Expression, all_of
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_arrays import attribute_lists
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS, SCOPES
from trace_platform.tables.attribute_values import Json
from trace_platform.tables.trace_spans import TRACE_SPANS

_ATTRIBUTE_SCOPES: tuple[syntax.Scope, ...] = (
    "resource",
    "span",
    "event",
    "link",
    "instrumentation",
)
_TYPE_NAMES = {str: "string", int: "int", float: "float", bool: "bool"}
_PARSED_TYPES = {
    *("int", "double", "bool", "nested"),
    *(stored.INTEGER, stored.DOUBLE, stored.BOOLEAN, stored.PLAIN_JSON),
}
"""Whose stored text is JSON: by the names of `AttributeValues`, and by the letters of labels."""
_MOST_CONDITIONS = 50


@dataclass(frozen=True, kw_only=True)
class KeysOfSpans(WindowQuery):
    """The attribute keys, with their scopes, of the newest spans that pass a condition."""

    where: Expression

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        where = all_of([self.within("start_time"), self.where])
        columns = [name for names in SCOPE_COLUMNS.values() for name in names]
        found: set[tuple[str, str]] = set()
        seen = 0
        for spans in view.spans.matching(where, columns, distinct=False):
            for scope in SCOPES:
                for _, maps, _ in attribute_lists(spans, scope):
                    keys = maps.cast(pa.list_(maps.type.field(0))).flatten().field(0)
                    found.update((key, scope) for key in pc.unique(keys).to_pylist())
            if (seen := seen + len(spans)) >= SAMPLED_SPANS:
                break
        schema = pa.schema([("key", pa.string()), ("scope", pa.string())])
        rows = [{"key": key, "scope": scope} for key, scope in sorted(found)]
        return Answer(pa.Table.from_pylist(rows, schema))


def v1_names(engine: Engine, given: Parameters) -> Json:
    scopes = _names(engine, given)
    if given.text("scope") != "intrinsic":
        scopes.pop("intrinsic", None)
    names = sorted({name for each in scopes.values() for name in each})
    return {"tagNames": names[: given.count("limit", 0) or None], "metrics": {}}


def v2_names(engine: Engine, given: Parameters) -> Json:
    limit, scopes = given.count("limit", 0) or None, _names(engine, given).items()
    listed = [{"name": scope, "tags": names[:limit]} for scope, names in scopes if names]
    return {"scopes": listed, "metrics": {}}


def v1_values(engine: Engine, given: Parameters, tag: str) -> Json:
    """The tag is a bare key: `span.kind` here is an attribute of that name, in either scope."""
    field = syntax.INTRINSICS.get(tag) or syntax.Attribute("unscoped", tag)
    return {"tagValues": sorted({text for text, _ in _values(engine, given, field)}), "metrics": {}}


def v2_values(engine: Engine, given: Parameters, tag: str) -> Json:
    values = _values(engine, given, _field(tag))
    return {"tagValues": [{"type": kind, "value": text} for text, kind in values], "metrics": {}}


def attribute_text(attribute: syntax.Attribute) -> str:
    """As a query names it, whatever characters its key has."""
    scope = "" if attribute.scope == "unscoped" else attribute.scope
    key = attribute.key.replace("\\", "\\\\").replace('"', '\\"')
    return f'{scope}."{key}"'


def _names(engine: Engine, given: Parameters) -> dict[str, list[str]]:
    """By scope."""
    intrinsics = {"intrinsic": sorted(syntax.INTRINSICS)}
    asked = given.text("scope")
    if asked == "intrinsic":
        return intrinsics
    if asked == "trace":
        return {}
    if asked not in ("", "all", "none", *_ATTRIBUTE_SCOPES):
        scopes = ", ".join(_ATTRIBUTE_SCOPES)
        raise InvalidInputError(f"scope must be {scopes} or intrinsic, not {asked[:80]!r}.")
    start, end = given.window(engine.clock())
    where = requirements(_complete_filter(given.text("q"))[1]).result
    query = (
        AttributeKeys(start=start, end=end)
        if where == ALWAYS
        else KeysOfSpans(start=start, end=end, where=where)
    )
    rows = engine.run(query).rows.to_pylist()
    names: dict[str, list[str]] = {
        scope: [row["key"] for row in rows if row["scope"] in STORED_SCOPES[scope]]
        for scope in _ATTRIBUTE_SCOPES
    }
    return {asked: names[asked]} if asked in names else names | intrinsics


def _field(tag: str) -> syntax.Field:
    """Grafana puts a scope before a key without quotes, so this takes more than a query does."""
    if tag in syntax.INTRINSICS:
        return syntax.INTRINSICS[tag]
    prefix, _, key = tag.partition(".")
    if quoted := re.fullmatch('"(.*)"', key, re.DOTALL):
        key = re.sub(r'\\(["\\])', r"\1", quoted[1])
    if not key or prefix not in ("", *_ATTRIBUTE_SCOPES):
        raise InvalidInputError(
            f"{tag[:80]!r} is not a field. Write it like name, span.http.route or .http.route."
        )
    return syntax.Attribute(next((s for s in _ATTRIBUTE_SCOPES if s == prefix), "unscoped"), key)


def _values(engine: Engine, given: Parameters, field: syntax.Field) -> list[tuple[str, str]]:
    """The commonest values as text, each with Tempo's name for its type, in sorted order."""
    if field.type is syntax.Type.DURATION:
        return []
    limit = min(given.count("limit", 0) or MAX_VALUES, MAX_VALUES)
    start, end = given.window(engine.clock())
    text, condition = _complete_filter(given.text("q"))
    if isinstance(field, syntax.Attribute) and field != syntax.SERVICE and is_exact(condition):
        sample = AttributeValues(
            key=field.key,
            scope=None if field.scope == "unscoped" else STORED_SCOPES[field.scope][0],
            selection=Selection(where=(requirements(condition).result,)),
            start=start,
            end=end,
            limit=limit,
        )
        found = [(row["value"], row["type"]) for row in engine.run(sample).rows.to_pylist()]
    else:
        # Counting can use the rollups, and knows the fields that depend on a whole trace.
        name = attribute_text(field) if isinstance(field, syntax.Attribute) else field.name
        counting = f"{text} | count_over_time() by ({name}) | topk({limit})"
        series = engine.run(TraceQLMetrics(q=counting, start=start, end=end)).rows.to_pylist()
        found = [(row["labels"][0][1], row["label_types"]) for row in series]
    is_keyword = field.type in (syntax.Type.STATUS, syntax.Type.KIND)
    values = {
        (value, "keyword" if is_keyword else kind)
        for whole, stored_type in found
        if whole and len(whole.encode()) <= LONGEST_VALUE_BYTES
        for value, kind in _scalars(whole, stored_type)
    }
    return sorted(values)[:limit]


def _scalars(text: str, stored_type: str) -> Iterator[tuple[str, str]]:
    """What a query can compare a value with: itself, or each element of an array."""
    if stored_type in ("string", stored.STRING):
        yield text, "string"
    elif stored_type in _PARSED_TYPES:
        with suppress(ValueError):  # NaN and the infinities, which a query cannot name.
            value = json.loads(text)
            for each in value if isinstance(value, list) else [value]:
                if kind := _TYPE_NAMES.get(type(each)):
                    yield each if kind == "string" else json.dumps(each, allow_nan=False), kind


def _complete_filter(query: str) -> tuple[str, syntax.Filter]:
    """Of a query that is still being typed, a filter of the conditions that are finished."""
    inner = query.partition("{")[2]
    inner = inner.rpartition("}")[0] or inner
    if whole := _as_filter(inner):
        return whole
    # Leaving out a side of `||` would hide values, where leaving out one of `&&` only shows more.
    parts = [] if "||" in inner or "{" in inner else inner.split("&&")[:_MOST_CONDITIONS]
    finished = " && ".join(part for part in parts if part.strip() and _as_filter(part))
    return _as_filter(finished) or ("{}", syntax.Filter(syntax.TRUE))


def _as_filter(condition: str) -> tuple[str, syntax.Filter] | None:
    text = f"{{ {condition}\n}}"
    with suppress(InvalidInputError):
        if isinstance(body := parse(text).body, syntax.Filter):
            return text, body
    return None
