"""JSON rows as frames whose columns and types do not depend on the rows."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import polars as pl

from trace_platform.client.arguments import Duration, Values
from trace_platform.client.connection import Json

Columns = Mapping[str, pl.DataType]

TEXT, INTEGER, FLOAT, FLAG = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean()
TIME = pl.Datetime("us", "UTC")
PERCENTILES = (50, 95, 99)

_CODES = ("span_kind", "status_code")


def frame(rows: Sequence[Json], columns: Columns) -> pl.DataFrame:
    """An object or array in a column of text becomes JSON."""
    return pl.DataFrame(
        [
            pl.Series(name, [_value(row.get(name), kind) for row in rows], kind)
            for name, kind in columns.items()
        ]
    )


def _value(value: Any, kind: pl.DataType) -> Any:
    if isinstance(kind, pl.Datetime):
        return value and datetime.fromisoformat(value)
    if isinstance(value, dict | list) and kind == TEXT:
        return json.dumps(value, ensure_ascii=False)
    return value


def figures(count: str, percentiles: Sequence[float] = PERCENTILES) -> dict[str, pl.DataType]:
    latencies = {f"p{percent:g}_ns": INTEGER for percent in percentiles}
    return {count: INTEGER, "errors": INTEGER, "mean_ns": FLOAT, **latencies}


class Series:
    """The buckets and groups of a statistics request, and so the columns of its answer."""

    def __init__(self, step: Duration, group_by: Values, percentiles: Sequence[float]) -> None:
        given = [group_by] if isinstance(group_by, str) else group_by or ()
        self.groups = [name.strip() for text in given for name in text.split(",")]
        self.query = {"step": step, "group_by": self.groups or None, "percentile": percentiles}
        self._percentiles = percentiles

    def columns(self, count: str, *, overflow: bool = False) -> dict[str, pl.DataType]:
        groups = {name: INTEGER if name in _CODES else TEXT for name in self.groups}
        folded = {"overflow": FLAG} if overflow else {}
        return {"time": TIME, **groups, **folded, **figures(count, self._percentiles)}
