"""What a server and its SQL worker say to each other."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import pyarrow as pa

from trace_platform.storage.scan.expressions import Expression
from trace_platform.tables.attribute_scopes import AttributeScope

ATTRIBUTE_MAPS: Mapping[str, AttributeScope] = {
    "attributes": "span",
    "resource_attributes": "resource",
    "scope_attributes": "scope",
}
"""The map columns of `trace_spans`."""
ROW_MARGIN = 2**20
"""No table has this many times the rows that were estimated."""
_BATCH_ROWS = 8192


@dataclass(frozen=True)
class Source:
    """A table that a statement may read."""

    name: str
    """As SQL spells it."""
    schema: pa.Schema
    most_rows: int
    """The estimate of its rows, times `ROW_MARGIN`."""
    of_spans: bool


@dataclass(frozen=True)
class SqlJob:
    """Asks a worker to run one statement."""

    text: str
    words: Set[str]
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
    map_keys: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each of the `ATTRIBUTE_MAPS` that is only ever subscripted, the keys that are used."""


@dataclass(frozen=True)
class Pull:
    """Asks for a scan's next rows. The answer is their bytes, and no bytes at the end."""

    number: int
    scan: Scan | None
    """Given the first time only."""


@dataclass(frozen=True)
class Finished:
    """Carries a statement's answer back, as an Arrow stream."""

    rows: bytes
    truncated: bool
    plan: str | None


@dataclass(frozen=True)
class Failed:
    """Carries back why a statement has no answer."""

    cause: str


def to_stream(rows: pa.Table) -> pa.Buffer:
    """In Arrow's IPC stream format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows, _BATCH_ROWS)
    return sink.getvalue()
