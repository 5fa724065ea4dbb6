"""One statement as a user gives it, with its parameters and its own limits."""

import re
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import pyarrow as pa

from trace_platform.errors import ConflictError, InvalidInputError, TooLargeError
from trace_platform.settings import Settings

MAX_STATEMENT_LENGTH = 256 * 1024
MAX_PARAMETERS = 1000

CHANGING_WORDS = frozenset(
    {"now", "today", "current_date", "current_time", "current_timestamp", "localtime"}
    | {"localtimestamp", "random", "rand", "uuid", "tablesample", "analyze"}
)
"""A statement with one of these may answer differently over the same data."""

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class CancelledError(ConflictError):
    """The statement was stopped at a user's request."""


@dataclass(frozen=True, eq=False)
class Statement:
    """Holds what a user asks to run, and checks it against the limits."""

    text: str
    parameters: Mapping[str, Any] | Sequence[Any] = ()
    """For `$name`, or for `$1` and onward."""
    max_rows: int | None = None
    timeout: timedelta | None = None
    explain: bool = False
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Any thread may set it."""

    def __post_init__(self) -> None:
        if len(self.text) > MAX_STATEMENT_LENGTH or len(self.parameters) > MAX_PARAMETERS:
            raise TooLargeError(
                f"A statement has at most {MAX_STATEMENT_LENGTH:,} characters and "
                f"{MAX_PARAMETERS:,} parameters."
            )
        if not self.text.strip():
            raise InvalidInputError("The statement is empty.")
        if re.search("[\ud800-\udfff]", self.text):
            raise InvalidInputError("The statement is not valid Unicode.")
        if not _ID.fullmatch(self.id):
            raise InvalidInputError("An id is up to 64 letters, digits, underscores and hyphens.")

    @cached_property
    def words(self) -> frozenset[str]:
        """Every name is among them, with much else."""
        return frozenset(re.findall(r"[a-z_][a-z0-9_]*", self.text.lower()))

    @cached_property
    def named_values(self) -> dict[str, Any]:
        if isinstance(self.parameters, Mapping):
            return dict(self.parameters)
        return {str(number): value for number, value in enumerate(self.parameters, 1)}

    def scalars(self) -> dict[str, pa.Scalar]:
        return {name: _scalar(name, value) for name, value in self.named_values.items()}

    def row_limit(self, settings: Settings) -> int:
        most = settings.max_query_rows
        if self.max_rows is not None and not 1 <= self.max_rows <= most:
            raise InvalidInputError(
                f"max_rows must be from 1 to {most:,}; see TRACE_PLATFORM_MAX_QUERY_ROWS."
            )
        return self.max_rows or most

    def seconds(self, settings: Settings) -> float:
        most = settings.query_timeout
        if self.timeout is not None and not timedelta(0) < self.timeout <= most:
            raise InvalidInputError(
                f"timeout must be above 0 and at most {most.total_seconds():g}s; "
                "see TRACE_PLATFORM_QUERY_TIMEOUT."
            )
        return (self.timeout or most).total_seconds()

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError(f"The statement {self.id} was cancelled.")


def _scalar(name: str, value: Any) -> pa.Scalar:
    items = value if isinstance(value, list) else [value]
    try:
        if not any(isinstance(item, list | dict) for item in items):
            return pa.scalar(value)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    raise InvalidInputError(
        f"The parameter {name[:64]!r} must be text, a 64-bit number, a boolean, null, or a list "
        "of one of those."
    )
