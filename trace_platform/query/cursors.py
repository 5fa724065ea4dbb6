"""Keyset cursors: a place in the order of start time and trace id, and a direction from it."""

import base64
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trace_platform.errors import InvalidInputError


@dataclass(frozen=True)
class Cursor:
    """Where the next or previous page of a search begins."""

    older: bool
    start: int
    trace_id: str

    @classmethod
    def at(cls, rows: pa.Table, index: int, *, older: bool) -> "Cursor":
        return cls(older, rows["start_time"][index].value, rows["trace_id"][index].as_py())

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        try:
            plain = base64.urlsafe_b64decode(text + "==").decode()
        except ValueError:
            plain = ""
        if not (match := re.fullmatch(r"([<>])([0-9]{1,17}):(.+)", plain)):
            raise InvalidInputError("The cursor is not one that a search gave out.")
        return cls(match[1] == "<", int(match[2]), match[3])

    def __str__(self) -> str:
        plain = f"{'<' if self.older else '>'}{self.start}:{self.trace_id}"
        return base64.urlsafe_b64encode(plain.encode()).decode().rstrip("=")

    def beyond(self, rows: pa.Table) -> pa.Table:
        starts, past = rows["start_time"].cast(pa.int64()), pc.less if self.older else pc.greater
        tied = pc.and_(pc.equal(starts, self.start), past(rows["trace_id"], self.trace_id))
        return rows.filter(pc.or_(past(starts, self.start), tied))
