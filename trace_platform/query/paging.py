"""Pages of rows in the order of a time and a text that breaks ties."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError
from trace_platform.query.cursors import Cursor
from trace_platform.storage.scan.budget import current_budget
from trace_platform.time_ranges import Range

_HELD_BYTES = 64 * 2**20


def require_limit(limit: int, most: int) -> None:
    if not 1 <= limit <= most:
        raise InvalidInputError(f"limit must be from 1 to {most:,}; page with the cursor.")


def coalesced(batches: Iterable[pa.Table], least: int) -> Iterator[pa.Table]:
    """Joins small batches, since each costs its consumer a fixed amount of work."""
    held, count, size = list[pa.Table](), 0, 0
    for batch in batches:
        held.append(batch)
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= least or size >= _HELD_BYTES:
            yield pa.concat_tables(held)
            held, count, size = [], 0, 0
    if count:
        yield pa.concat_tables(held)


@dataclass
class Page:
    """Keeps the first rows past a cursor out of all that it is offered, and little more."""

    time_column: str
    tie_columns: tuple[str, ...]
    """Text, or whole numbers from zero."""
    limit: int
    cursor: str | None
    rows: pa.Table
    """Starts empty."""
    newest_first: bool = False
    is_full: bool = False
    """Whether some row lies beyond the page."""

    def __post_init__(self) -> None:
        self._after = Cursor.parse(self.cursor) if self.cursor else None
        if self._after and self._after.older != self.newest_first:
            raise InvalidInputError("The cursor belongs to a list in the other order.")

    def remaining(self, start: int, end: int) -> Range:
        """The part of a window that lies past the cursor."""
        if not self._after:
            return start, end
        at = self._after.start
        return (start, min(end, at + 1)) if self.newest_first else (max(start, at), end)

    def offer(self, batches: Iterable[pa.Table]) -> None:
        order = "descending" if self.newest_first else "ascending"
        for batch in coalesced(batches, self.limit):
            rows = pa.concat_tables([self.rows, batch.cast(self.rows.schema)])
            places = self._places(rows)
            places = self._after.beyond(places) if self._after else places
            places = places.sort_by([("start_time", order), ("trace_id", order)])
            if len(places) > self.limit:
                # A cursor cannot fall between rows of one place, so they stay together.
                last = Cursor.at(places, self.limit - 1, older=self.newest_first)
                beyond = len(last.beyond(places))
                places, self.is_full = places[: len(places) - beyond], self.is_full or beyond > 0
            self.rows = rows.take(places["row"])
            if budget := current_budget():
                budget.hold(self.rows.nbytes)

    @property
    def next_cursor(self) -> str | None:
        if not self.is_full:
            return None
        return str(Cursor.at(self._places(self.rows[-1:]), 0, older=self.newest_first))

    def _places(self, rows: pa.Table) -> pa.Table:
        """Under the names that `Cursor` knows."""
        ties = (_sortable(rows[name]) for name in self.tie_columns)
        return pa.table(
            {
                "start_time": rows[self.time_column],
                "trace_id": pc.binary_join_element_wise(*ties, "/"),
                "row": pa.arange(0, len(rows)),
            }
        )


def _sortable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(values.type):
        return pc.ascii_lpad(values.fill_null(0).cast(pa.string()), 10, "0")
    # A cursor is one line.
    return pc.replace_substring(values, "\n", "\\n")
