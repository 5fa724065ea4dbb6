"""The values that an attribute has, for completing a filter and for explaining an empty search."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.selection import SelectingQuery
from trace_platform.settings import Settings
from trace_platform.storage.scan.expressions import Attribute, AttributeColumn, all_of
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
_ROWS = pa.schema([("value", pa.string()), ("type", pa.string()), ("count", pa.int64())])


@dataclass(frozen=True, kw_only=True)
class AttributeValues(SelectingQuery):
    """A key's commonest values, as text. Of a large window, only the newest spans are counted."""

    key: str
    scope: AttributeScope | None = None
    """Without one, the span's attribute counts, or else its resource's."""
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
        has_key = Attribute(self.key, "exists", scopes=column.scopes)
        where = all_of([self.within("start_time"), filters, has_key])
        counts: Counter[tuple[str, str]] = Counter()
        seen, sampled = 0, False
        for spans in view.spans.matching(where, [], [column]):
            if sampled := seen >= SAMPLED_SPANS:
                break
            seen += len(spans)
            texts, letters = (field.cast(pa.string()) for field in spans[column.name].flatten())
            values = pa.table({"text": texts, "letter": letters})
            values = values.filter(pc.less_equal(pc.binary_length(texts), LONGEST_VALUE_BYTES))
            groups = values.group_by(["text", "letter"]).aggregate([([], "count_all")])
            for row in groups.to_pylist():
                counts[row["text"], _TYPES.get(row["letter"], "empty")] += row["count_all"]
        commonest = sorted(counts, key=lambda value: (-counts[value], value))[: self.limit]
        rows = [{"value": t, "type": kind, "count": counts[t, kind]} for t, kind in commonest]
        metadata = {"sampled": sampled, "truncated": len(counts) > self.limit}
        return Answer(pa.Table.from_pylist(rows, _ROWS), metadata | self.window_metadata())
