"""The order of a search's traces, and cursors: a place in that order, and a direction from it."""

import base64
import re
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.storage.scan.evaluation import comparable, filtered
from trace_platform.storage.scan.expressions import NEVER, And, Compare, Expression, Operator, Or

Sort = Literal["newest", "duration"]
LISTED_AT = "listed_at"
"""The column that orders traces in time: a trace's start, or its root's if it was found by that."""

_KEYS: dict[Sort, tuple[str, ...]] = {
    "newest": (LISTED_AT, "trace_id"),
    "duration": ("duration_ns", LISTED_AT, "trace_id"),
}
_FORMS: dict[Sort, str] = {
    "newest": r"([<>])([0-9]{1,17}):(.+)",
    "duration": r"([<>])([0-9]{1,19}),([0-9]{1,17}):(.+)",
}


@dataclass(frozen=True)
class Order:
    """The traces that are still to come, in the order in which a search meets them."""

    sort: Sort = "newest"
    descending: bool = True
    """Toward older or shorter traces, as pages go. False on the way back."""
    after: tuple[int | str, ...] = ()
    """The sort keys of the last trace that was passed, if any."""

    @classmethod
    def parse(cls, sort: Sort, cursor: str | None) -> "Order":
        if sort not in _KEYS:
            raise InvalidInputError(f"sort must be {' or '.join(_KEYS)}, not {sort!r}.")
        if not cursor:
            return cls(sort)
        try:
            plain = base64.urlsafe_b64decode(cursor + "==").decode()
        except ValueError:
            plain = ""
        if match := re.fullmatch(_FORMS[sort], plain):
            sign, *numbers, trace_id = match.groups()
            if all(int(number) < 2**63 for number in numbers):
                return cls(sort, sign == "<", (*map(int, numbers), trace_id))
        raise InvalidInputError("The cursor is not one that a search with this sort gave out.")

    @property
    def cursor(self) -> str:
        *numbers, trace_id = self.after
        plain = f"{'<' if self.descending else '>'}{','.join(map(str, numbers))}:{trace_id}"
        return base64.urlsafe_b64encode(plain.encode()).decode().rstrip("=")

    def past(self, rows: pa.Table, index: int) -> "Order":
        """The same order, from just beyond one of these rows."""
        keys = (comparable(rows[key])[index].as_py() for key in _KEYS[self.sort])
        return replace(self, after=tuple(keys))

    def reversed(self) -> "Order":
        return replace(self, descending=not self.descending)

    def remaining(self, start: int, end: int) -> tuple[int, int]:
        """The part of a range of `LISTED_AT` in which traces may still come."""
        if self.sort != "newest" or not self.after:
            return start, end
        moment = int(self.after[0])
        return (start, min(end, moment + 1)) if self.descending else (max(start, moment), end)

    def first(self, rows: pa.Table, count: int | None = None) -> pa.Table:
        """The rows that are still to come, in order: all of them, or only the first few."""
        if self.after:
            rows = filtered(rows, [self._beyond()])
        keys = [(key, "descending" if self.descending else "ascending") for key in _KEYS[self.sort]]
        if count is not None and len(rows) > count:
            rows = rows.take(pc.select_k_unstable(rows, count, keys))
        return rows.sort_by(keys)

    def _beyond(self) -> Expression:
        operator: Operator = "<" if self.descending else ">"
        beyond: Expression = NEVER
        for key, value in reversed([*zip(_KEYS[self.sort], self.after, strict=True)]):
            beyond = Or((Compare(key, operator, value), And((Compare(key, "=", value), beyond))))
        return beyond
