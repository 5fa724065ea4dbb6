"""The values that an attribute has, for completing a filter and for explaining an empty search."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.selection import SelectingQuery
from trace_platform.settings import Settings
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.scan.expressions import Attribute, AttributeColumn, Expression, all_of
from trace_platform.tables import attribute_values as stored
from trace_platform.tables.attribute_scopes import AttributeScope
from trace_platform.tables.trace_spans import TRACE_SPANS

MAX_VALUES = 10_000
LONGEST_VALUE_BYTES = 256
SAMPLED_SPANS = 150_000

_TYPES = {
    stored.STRING: "string",
    stored.INTEGER: "int",
    stored.DOUBLE: "double",
    stored.BOOLEAN: "bool",
    stored.BYTES: "bytes",
    stored.PLAIN_JSON: "nested",
    stored.TYPED_JSON: "nested",
}
_COUNTS = pa.schema([("value", pa.string()), ("type", pa.string()), ("count", pa.int64())])


@dataclass(frozen=True, kw_only=True)
class AttributeValues(SelectingQuery):
    """A key's commonest values, as text. Outside the index, only the newest spans are counted."""

    key: str
    scope: AttributeScope | None = None
    """Without one, the span's attribute counts, or else its resource's."""
    prefix: str = ""
    """Only values whose text starts with it are counted."""
    limit: int = 100

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 1 <= self.limit <= MAX_VALUES:
            raise InvalidInputError(f"limit must be from 1 to {MAX_VALUES:,}.")
        return super().resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        column = AttributeColumn(self.key, (self.scope,) if self.scope else ("span", "resource"))
        filters = self.selection.of_one_span(view.settings.entity_attributes)
        has_key = Attribute(
            self.key, "contains" if self.prefix else "exists", self.prefix, column.scopes
        )
        where = all_of([self.within("start_time"), filters])
        pieces, others = _from_index(view, where, column)
        seen, sampled = 0, False
        for spans in view.spans.not_counted(all_of([where, has_key]), column, others):
            if sampled := seen >= SAMPLED_SPANS:
                break
            seen += len(spans)
            texts, letters = (field.cast(pa.string()) for field in spans[column.name].flatten())
            ones = pa.repeat(1, len(spans))
            pieces.append(_summed(pa.table([texts, letters, ones], schema=_COUNTS)))
        values = pa.concat_tables([_COUNTS.empty_table(), *pieces])
        values = values.filter(pc.starts_with(values["value"], self.prefix))
        values = values.filter(
            pc.less_equal(pc.binary_length(values["value"]), LONGEST_VALUE_BYTES)
        )
        names = pa.array([*_TYPES.values()]).take(pc.index_in(values["type"], pa.array([*_TYPES])))
        counts = _summed(values.set_column(1, "type", names.fill_null("empty")))
        order = [("count", "descending"), ("value", "ascending"), ("type", "ascending")]
        metadata = {"sampled": sampled, "truncated": len(counts) > self.limit}
        return Answer(counts.sort_by(order)[: self.limit], metadata | self.window_metadata())


def _from_index(
    view: QueryContext, where: Expression, column: AttributeColumn
) -> tuple[list[pa.Table], list[DataFile]]:
    """The index's counts, and the files that they leave out."""
    count = partial(view.spans.index.values, key=column.key, scopes=column.scopes)
    counts, others = view.spans.counted_by_index(where, count)
    if any(len(each["scope"].unique()) > 1 for each in counts):
        # The counts cannot tell which scope's value a span takes.
        return [], list(view[TRACE_SPANS].files())
    return [each.select(_COUNTS.names).cast(_COUNTS) for each in counts], others


def _summed(counts: pa.Table) -> pa.Table:
    sums = counts.group_by(["value", "type"]).aggregate([("count", "sum")])
    return pa.table([sums["value"], sums["type"], sums["count_sum"]], schema=_COUNTS)
