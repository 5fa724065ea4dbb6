"""Reading some traces once for several derived tables."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from trace_platform.derive.engine.abridging import spelled_out
from trace_platform.derive.engine.derivation import SECTION, Derivation
from trace_platform.derive.engine.span_reader import IDENTITY, DistinctSpanReader
from trace_platform.derive.engine.traces import Piece
from trace_platform.spans.reading import KEY
from trace_platform.spans.source import SpanSource
from trace_platform.tables.declaration import VERSION_COLUMN

_OF_ALL = (*KEY, VERSION_COLUMN)


class SharedRead:
    """Decodes a piece's spans and drops their duplicates once, for all the tables that need them.

    Each table abridges the spans in its own way, so each has its own columns, side by side. A
    column that a table leaves as it is takes no more memory for that.
    """

    def __init__(
        self,
        source: SpanSource,
        derivations: Sequence[Derivation],
        piece: Piece,
        *,
        keep_unabridged: bool = False,
    ) -> None:
        settings = source.settings

        def abridge(spans: pa.Table) -> pa.Table:
            columns = {name: spans[name] for name in _OF_ALL}
            for derivation in derivations:
                own = spans.select([*{*derivation.columns, *_OF_ALL}])
                own = spelled_out(derivation.abridge(own, settings)).drop_columns([*_OF_ALL])
                columns |= {_prefix(derivation) + name: own[name] for name in own.column_names}
            return pa.table(columns)

        wanted = [name for derivation in derivations for name in derivation.columns]
        self._reader = DistinctSpanReader(source.scanner, wanted, abridge, keep_unabridged)
        self._spans = piece.spans(self._reader)

    def spans(self, derivation: Derivation) -> pa.Table:
        """Each span once, as this table abridges it."""
        prefix, common = _prefix(derivation), (*_OF_ALL, IDENTITY, SECTION)
        names = [n for n in self._spans.column_names if n in common or n.startswith(prefix)]
        return self._spans.select(names).rename_columns([n.removeprefix(prefix) for n in names])

    def unabridged(self, traces: pa.Array) -> Iterator[pa.Table]:
        """See `DistinctSpanReader.unabridged`."""
        return self._reader.unabridged(traces)


def _prefix(derivation: Derivation) -> str:
    return f"{derivation.table.name}/"
