"""What a server and its SQL worker say to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trace_platform.storage.scan.expressions import Expression

_BATCH_ROWS = 8192


@dataclass(frozen=True)
class Source:
    """A table that a statement may read."""

    name: str
    """As SQL spells it."""
    schema: pa.Schema
    most_rows: int


@dataclass(frozen=True)
class SqlJob:
    text: str
    parameters: Mapping[str, pa.Scalar]
    sources: Sequence[Source]
    max_rows: int
    max_bytes: int
    memory_bytes: int
    explain: bool


@dataclass(frozen=True)
class Scan:
    """Rows that DataFusion will filter again, so there may be too many but never too few."""

    source: str
    columns: tuple[str, ...]
    filters: Sequence[Expression] = ()
    limit: int | None = None
    """Where any rows will do: how many."""


@dataclass(frozen=True)
class Pull:
    """Asks for a scan's next rows. The answer is their bytes, and no bytes at the end."""

    number: int
    scan: Scan | None
    """Given the first time only."""


@dataclass(frozen=True)
class Finished:
    rows: bytes
    truncated: bool
    plan: str | None


@dataclass(frozen=True)
class Failed:
    cause: str


def to_stream(rows: pa.Table) -> pa.Buffer:
    """In Arrow's IPC stream format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows, _BATCH_ROWS)
    return sink.getvalue()
