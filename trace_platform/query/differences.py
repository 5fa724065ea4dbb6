"""What sets some spans apart: the attribute values that are commoner in them than in the rest."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_platform.errors import InvalidInputError
from trace_platform.query import where
from trace_platform.query.context import QueryContext
from trace_platform.query.model import Answer
from trace_platform.query.selection import SelectingQuery
from trace_platform.settings import Settings
from trace_platform.storage.scan.budget import current_budget
from trace_platform.storage.scan.expressions import Expression, Not, all_of
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.telemetry.profile import stage

MAX_DIFFERENCES = 1000
LONGEST_VALUE_BYTES = 256
LEAST_SHARE = 0.01
"""A value that fewer of the selected spans have explains nothing, and is not sought in the rest."""

_MAPS = {"span": "attributes", "resource": "resource_attributes"}
_VALUE = ["scope", "key", "value"]
_COUNTS = pa.schema([*((name, pa.string()) for name in _VALUE), ("spans", pa.int64())])
_MERGE_AT_BYTES = 16 * 2**20
_Z_95 = 1.96


@dataclass(frozen=True, kw_only=True)
class Differences(SelectingQuery):
    """Compares the spans that pass `select` with the other spans of a window and its filters."""

    select: str = "@status = error"
    """A `where` condition."""
    limit: int = 50

    def resolved(self, now: datetime, settings: Settings) -> Self:
        if not 1 <= self.limit <= MAX_DIFFERENCES:
            raise InvalidInputError(f"limit must be from 1 to {MAX_DIFFERENCES:,}.")
        return super().resolved(now, settings)

    def data_version(self, view: QueryContext) -> Hashable:
        return view[TRACE_SPANS].data_version(*self.window)

    def run(self, view: QueryContext) -> Answer:
        entity_keys = view.settings.entity_attributes
        among = all_of([self.within("start_time"), self.selection.of_one_span(entity_keys)])
        is_selected = where.parse(self.select, entity_keys)

        def spans(side: Expression) -> Iterator[pa.Table]:
            return view.spans.matching(all_of([among, side]), ["span_name", *_MAPS.values()])

        selected, counts = _count_values(spans(is_selected))
        # A value that only one of several spans has is most likely an id.
        least = max(LEAST_SHARE * selected, min(selected, 2))
        common = counts.filter(pc.field("spans") >= least)
        others, other_counts = _count_values(spans(Not(is_selected)), common["value"].unique())
        with stage("execute"):
            rows = common.rename_columns({"spans": "selected"}).join(other_counts, _VALUE)
            rows = _ranked(rows, selected, others).slice(0, self.limit)
        return Answer(rows, {"selected": selected, "others": others, **self.window_metadata()})


def _count_values(
    batches: Iterable[pa.Table], wanted: pa.Array | None = None
) -> tuple[int, pa.Table]:
    """How many spans there are, and how many have each value. Only `wanted` texts are counted."""
    total, held, merge_at = 0, [_COUNTS.empty_table()], _MERGE_AT_BYTES
    for spans in batches:
        total += len(spans)
        with stage("execute"):
            for scope, pairs in _pairs(spans):
                held.append(_counted(scope, pairs, wanted))
            if sum(each.nbytes for each in held) > merge_at:
                held = [_merged(held)]
                merge_at = max(merge_at, 2 * held[0].nbytes)
                if budget := current_budget():
                    budget.hold(merge_at)
    with stage("execute"):
        return total, _merged(held)


def _pairs(spans: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Each scope's keys and values, with the row of the span that has them."""
    for batch in spans.to_batches():
        keys, rows = pa.repeat("operation", len(batch)), np.arange(len(batch))
        names = batch["span_name"].cast(pa.string())
        yield "field", pa.table({"key": keys, "value": names, "row": rows})
        for scope, column in _MAPS.items():
            lists = batch[column].cast(pa.list_(batch[column].type.field(0)))
            keys, values = lists.flatten().flatten()
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            yield scope, pa.table({"key": keys, "value": values, "row": np.repeat(rows, lengths)})


def _counted(scope: str, pairs: pa.Table, wanted: pa.Array | None) -> pa.Table:
    pairs = pairs.filter(pc.less_equal(pc.binary_length(pairs["value"]), LONGEST_VALUE_BYTES))
    if wanted is not None:
        pairs = pairs.filter(pc.is_in(pairs["value"], wanted))
    # A span may repeat a key, and still counts once.
    counts = pairs.group_by(["key", "value"], use_threads=False).aggregate(
        [("row", "count_distinct")]
    )
    columns = [counts["key"], counts["value"], counts["row_count_distinct"]]
    return pa.table([pa.repeat(scope, len(counts)), *columns], schema=_COUNTS)


def _merged(counts: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(counts).group_by(_VALUE).aggregate([("spans", "sum")])
    return sums.rename_columns({"spans_sum": "spans"})


def _ranked(rows: pa.Table, selected: int, others: int) -> pa.Table:
    """The score is the low end of Newcombe's interval for a difference between two shares."""
    rows = rows.append_column("others", rows["spans"].fill_null(0)).drop_columns("spans")
    scores = np.zeros(len(rows))
    if selected and others:
        inside, outside = rows["selected"].to_numpy() / selected, rows["others"].to_numpy() / others
        (low, _), (_, high) = _wilson_interval(inside, selected), _wilson_interval(outside, others)
        scores = (inside - outside - np.hypot(inside - low, high - outside)).round(4)
    order = [("score", "descending"), *((name, "ascending") for name in _VALUE)]
    return rows.append_column("score", pa.array(scores)).filter(scores > 0).sort_by(order)


def _wilson_interval(
    shares: NDArray[np.float64], total: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The 95% confidence interval of each share, which holds for small counts too."""
    pull = _Z_95**2 / total
    middle = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    return middle - reach, middle + reach
