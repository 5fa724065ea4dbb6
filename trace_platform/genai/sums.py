"""Adding up calls, or hourly sums of calls, by time and group."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from trace_platform.query.planner.provenance import unlinked_facts
from trace_platform.query.prices import PRICED_BY, costs
from trace_platform.settings import Settings
from trace_platform.storage.scan.budget import current_budget
from trace_platform.tables.gen_ai_spans import MODEL_OPERATIONS, TOKENS
from trace_platform.tables.gen_ai_summary import billed_tokens

USAGE = ("model_calls", *TOKENS, "cost_usd", "unpriced_calls", "unknown_usage_calls")
INCLUSIVE = ("inclusive_cost_usd", "inclusive_unpriced_calls")
"""Of an agent together with the agents that it called."""
COUNTED_FROM = (*PRICED_BY, "operation", "unknown_usage", "depth", "wrapper")
"""The columns of `gen_ai_spans` that `UsageSums.add_calls` needs."""

_ADDED = (*USAGE, "priced_calls", "calls")
_PATH = "agent_path"
_MOST_NAMES = 20
_DIGITS = 12
"""Dollars are rounded to these decimals, so that the order of adding leaves no trace."""


class UsageSums:
    """Tokens and cost for each key, with counts of the calls that the cost leaves out."""

    def __init__(self, keys: pa.Schema, settings: Settings, *, inclusive: bool = False) -> None:
        """`inclusive` needs the key `agent`, and `agent_path` in the rows that are added."""
        self._keys, self._settings, self._inclusive = keys.names, settings, inclusive
        amounts = {**dict.fromkeys(_ADDED, pl.Int64), "cost_usd": pl.Float64}
        path = {_PATH: pl.List(pl.String)} if inclusive else {}
        self._sums = pl.DataFrame(
            schema={**pl.DataFrame(keys.empty_table()).schema, **path, **amounts}
        )
        self._unknown, self._unlinked = Counter[str](), 0

    def add_calls(self, keys: pa.Table, calls: pa.Table, *, times: int = 1) -> None:
        """Count calls that are no wrappers. With `times` at -1, take them off again."""
        cost = costs(calls, self._settings.model_prices)
        self._unlinked += times * calls["depth"].null_count
        self._add(keys, calls, billed_tokens(calls), cost, np.ones(len(calls), np.int64), times)

    def add_hours(self, keys: pa.Table, sums: pa.Table) -> None:
        """Count rows of files' hourly sums, to which `cost_usd` has been added."""
        billed = {n: sums[n].to_numpy() for n in sums.column_names if n.startswith("billed_")}
        self._unlinked += int(sums["unlinked"].to_numpy().sum())
        self._add(keys, sums, billed, sums["cost_usd"], sums["count"].to_numpy(), 1)

    def rows(self) -> pl.DataFrame:
        """The keys and `USAGE`, and `INCLUSIVE` if that was asked for."""
        sums = self._sums.filter(pl.col("calls") > 0)
        rows = _finished(sums, self._keys).select(*self._keys, *USAGE)
        if not self._inclusive:
            return rows
        agents = pl.coalesce(_PATH, pl.concat_list("agent"))
        inclusive = _finished(sums.with_columns(agent=agents).explode("agent"), self._keys).select(
            *self._keys, inclusive_cost_usd="cost_usd", inclusive_unpriced_calls="unpriced_calls"
        )
        # An agent may have no call of its own under a key, though the agents that it called do.
        rows = inclusive.join(rows, on=self._keys, how="left", nulls_equal=True)
        counts = pl.col(name for name in USAGE if name != "cost_usd").fill_null(0)
        return rows.with_columns(counts).select(*self._keys, *USAGE, *INCLUSIVE)

    def metadata(self) -> dict[str, Any]:
        """What an answer says beside these rows."""
        ranked = sorted((+self._unknown).items(), key=lambda pair: (-pair[1], pair[0]))
        unknown = {"unknown_usage": dict(ranked[:_MOST_NAMES])} if ranked else {}
        return unknown | unlinked_facts(self._unlinked)

    def _add(
        self,
        keys: pa.Table,
        rows: pa.Table,
        billed: Mapping[str, np.ndarray],
        cost: pa.Array,
        count: np.ndarray,
        times: int,
    ) -> None:
        path = [_PATH] if self._inclusive else []
        frame = pl.DataFrame(rows.select([*TOKENS, "operation", "unknown_usage"])).with_columns(
            calls=pl.Series(count), cost_usd=pl.Series(cost)
        )
        calls, is_priced = pl.col("calls"), pl.col("cost_usd").is_not_null()
        is_unknown = pl.col("unknown_usage").is_not_null()
        has_tokens = pl.Series(np.any([*billed.values()], axis=0))
        amounts = frame.with_columns(
            model_calls=calls * pl.col("operation").is_in(MODEL_OPERATIONS),
            priced_calls=calls * is_priced,
            unpriced_calls=calls * ((is_unknown | has_tokens) & ~is_priced),
            unknown_usage_calls=calls * is_unknown,
        ).select(pl.col(_ADDED).fill_null(0) * times)
        if self._inclusive:
            keys = keys.append_column(_PATH, rows[_PATH])
        added = pl.concat([self._sums, pl.DataFrame(keys).hstack(amounts)])
        self._sums = added.group_by(*self._keys, *path).sum()
        if budget := current_budget():
            budget.hold(int(self._sums.estimated_size()))
        if rows["unknown_usage"].null_count < len(rows):
            names = frame.filter(is_unknown).explode("unknown_usage").group_by("unknown_usage")
            self._unknown.update(dict(names.agg(calls.sum() * times).iter_rows()))


def _finished(sums: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    cost = pl.when(pl.col("priced_calls") > 0).then(pl.col("cost_usd").round(_DIGITS).abs())
    return sums.group_by(keys).agg(pl.col(_ADDED).sum()).with_columns(cost_usd=cost)
