"""Which calls a question is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.derive.tables.gen_ai.vocabulary import is_content_key
from trace_platform.errors import InvalidInputError
from trace_platform.query.planner.derived import DerivedTableReader
from trace_platform.query.selection import Selection
from trace_platform.settings import Settings
from trace_platform.spans.trace_ids import parse_trace_id
from trace_platform.storage.scan.evaluation import filtered
from trace_platform.storage.scan.expressions import (
    And,
    Attribute,
    Compare,
    Expression,
    Not,
    OneOf,
    Or,
    any_of,
    columns_of,
    conjuncts,
    leaves,
)
from trace_platform.tables.attribute_scopes import SCOPE_COLUMNS
from trace_platform.tables.gen_ai_spans import GEN_AI_SPANS, MAX_ATTRIBUTE_BYTES

DIMENSIONS = {
    **{name: name for name in ("operation", "provider", "model", "agent", "tool", "error_type")},
    "service": "service_name",
    "environment": "deployment_environment",
    "entity": "entity_id",
    "conversation": "conversation_id",
    "user": "user_id",
}
"""The column behind each name that calls are filtered and grouped by."""


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """A call matches if it has one of the values of each field that is given."""

    operation: tuple[str, ...] = ()
    provider: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    """The one asked for, or the one that answered."""
    exact_model: tuple[str, ...] = ()
    """The one that the call is grouped under."""
    agent: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()
    error_type: tuple[str, ...] = ()
    service: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    entity: tuple[str, ...] = ()
    conversation: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    trace_id: tuple[str, ...] = ()
    errors: bool | None = None
    where: tuple[str, ...] = ()
    """Each must hold, of the call with the attributes that it inherits."""

    @property
    def are_few(self) -> bool:
        """Whether blooms find them, however long the window."""
        return bool(self.conversation or self.trace_id)

    def filters(self, settings: Settings) -> list[Expression]:
        """Conditions on the rows of `gen_ai_spans`. Raises if one cannot be tested there."""
        filters: list[Expression] = [
            OneOf(column, values)
            for name, column in DIMENSIONS.items()
            if name != "model" and (values := getattr(self, name))
        ]
        if self.model:
            filters.append(any_of(OneOf(n, self.model) for n in ("model", "response_model")))
        if self.exact_model:
            filters.append(OneOf("model", self.exact_model))
        if self.trace_id:
            filters.append(OneOf("trace_id", map(parse_trace_id, self.trace_id)))
        if self.errors is not None:
            failed = Compare("error_type", "exists")
            filters.append(failed if self.errors else Not(failed))
        where = Selection(where=self.where).condition(settings.entity_attributes)
        return [*filters, *conjuncts(_of_calls(where))]


def matching(
    table: DerivedTableReader,
    start: int,
    end: int,
    filters: Sequence[Expression],
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    """The calls that pass a `CallFilter`'s filters. Raises if that hangs on a value left out."""
    by_value = [each for each in filters if _values_tested(each)]
    others = [each for each in filters if each not in by_value]
    needed = sorted({*columns, *columns_of(*by_value)})
    for rows in table.batches(start, end, *others, columns=needed):
        for leaf in _values_tested(And(tuple(by_value))):
            for scope in leaf.scopes:
                _require_values(rows[SCOPE_COLUMNS[scope][0]], leaf.key)
        yield filtered(rows, by_value, columns)


def attribute_of(rows: pa.Table, key: str) -> pa.ChunkedArray:
    """Each call's value: its own, or else its nearest ancestor's, or else its resource's."""
    maps = rows["attributes"], rows["resource_attributes"]
    for each in maps:
        _require_values(each, key)
    return pc.coalesce(*(pc.map_lookup(each, key, "last") for each in maps))


def require_kept_key(key: str) -> None:
    if is_content_key(key):
        raise InvalidInputError(
            f"{key[:80]} holds messages, by which calls cannot be filtered or grouped. "
            "Search the traces by it, or use SQL."
        )


def _of_calls(condition: Expression) -> Expression:
    """A condition on spans as one on calls, which have the span's and the resource's attributes."""
    match condition:
        case Not(operand):
            return Not(_of_calls(operand))
        case And(operands) | Or(operands):
            return type(condition)(tuple(map(_of_calls, operands)))
        case Attribute(key=key, scopes=scopes):
            require_kept_key(key)
            if not (kept := tuple(scope for scope in scopes if scope in ("span", "resource"))):
                raise InvalidInputError(f"Calls cannot be filtered by {scopes[0]} attributes.")
            return replace(condition, scopes=kept)
    for column in columns_of(condition):
        if column not in GEN_AI_SPANS.schema.names:
            raise InvalidInputError(f"Calls cannot be filtered by @{column}.")
    return condition


def _values_tested(condition: Expression) -> list[Attribute]:
    return [
        leaf
        for leaf in leaves(condition)
        if isinstance(leaf, Attribute) and leaf.operator != "exists"
    ]


def _require_values(maps: pa.ChunkedArray, key: str) -> None:
    for chunk in maps.chunks:
        keys, values = chunk.cast(pa.list_(chunk.type.field(0))).flatten().flatten()
        if values.null_count and pc.any(pc.equal(keys.filter(values.is_null()), key)).as_py():
            raise InvalidInputError(
                f"Some calls have over {MAX_ATTRIBUTE_BYTES} bytes in {key[:80]}, which is too "
                "long to filter or group them by. Search the traces by it, or use SQL."
            )
