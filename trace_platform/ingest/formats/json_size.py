"""Refusing a JSON document of very many small values, before a parser builds them all."""

import numpy as np

from trace_platform.errors import InvalidInputError
from trace_platform.ingest import limits

_FIRST_STEP, _LARGEST_STEP = 2**12, 2**20
_NOT_MARKS = bytes(set(range(256)) - set(b'{}[],"'))


class TooManyValuesError(InvalidInputError):
    """A JSON document would take far more memory, once parsed, than its size suggests."""


def check(body: bytes) -> None:
    """Raises TooManyValuesError if this one document is past the limit."""
    if may_hold_too_many(body):
        require_few_values(body)


def may_hold_too_many(text: str | bytes) -> bool:
    """A quick count, which includes the marks within strings and in later documents."""
    if len(text) <= limits.MAX_JSON_MARKS:
        return False
    if isinstance(text, str):
        return sum(map(text.count, "{[,")) > limits.MAX_JSON_MARKS
    return sum(map(text.count, b"{[,")) > limits.MAX_JSON_MARKS


def require_few_values(text: str | bytes, start: int = 0) -> None:
    """Counts the objects, arrays and commas of the document at `start`, which may be cut short."""
    count = depth = 0
    in_string, pending, step = False, b"", _FIRST_STEP
    while piece := text[start : start + step]:
        start, step = start + step, min(2 * step, _LARGEST_STEP)
        data = pending + (piece.encode(errors="replace") if isinstance(piece, str) else piece)
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        pending = b"\\" if data.endswith(b"\\") else b""
        marks = np.frombuffer(data.translate(None, _NOT_MARKS) + b" ", np.uint8)
        quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
        in_string, marks = bool(quoted[-1]), marks[~quoted]
        opens = (marks == ord("{")) | (marks == ord("["))
        closes = (marks == ord("}")) | (marks == ord("]"))
        depths = depth + np.cumsum(opens, dtype=np.int32) - np.cumsum(closes, dtype=np.int32)
        ends = np.flatnonzero(closes & (depths <= 0))
        counted = opens | (marks == ord(","))
        count += int(np.count_nonzero(counted[: ends[0]] if len(ends) else counted))
        if count > limits.MAX_JSON_MARKS:
            raise TooManyValuesError(
                f"A JSON document may hold {limits.MAX_JSON_MARKS:,} objects, arrays and commas "
                "at most. Send fewer spans at a time."
            )
        if len(ends):
            return
        depth += int(np.count_nonzero(opens) - np.count_nonzero(closes))
