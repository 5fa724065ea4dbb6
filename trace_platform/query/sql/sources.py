"""In the worker: tables whose rows come from the server, in the shape of pyarrow datasets."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa
from pyarrow.dataset import Dataset

from trace_platform.query.sql.messages import Pull, Scan, Source


class Feed:
    """One statement's scans. DataFusion's threads take turns on the connection."""

    def __init__(self, server: Connection) -> None:
        self._server = server
        self._turn = threading.Lock()
        self._closed = False
        self._numbers = itertools.count()
        self.narrowed: Sequence[Scan] = ()
        """Any other scan gets every row."""

    def batches(self, source: str, columns: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        known = (s for s in self.narrowed if (s.source, s.columns) == (source, columns))
        number = next(self._numbers)
        pull = Pull(number, next(known, Scan(source, columns)))
        while data := self._ask(pull):
            pull = Pull(number, None)
            yield from (batch.select(columns) for batch in pa.ipc.open_stream(data))

    def close(self) -> None:
        """A scan that a LIMIT cut short may still ask for rows after the answer has gone."""
        with self._turn:
            self._closed = True

    def _ask(self, pull: Pull) -> bytes:
        with self._turn:
            if self._closed:
                return b""
            self._server.send(pull)
            return self._server.recv_bytes()


@dataclass(frozen=True)
class _Scanner:
    feed: Feed
    source: str
    projected_schema: pa.Schema

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        return self.feed.batches(self.source, tuple(self.projected_schema.names))


class FedTable(Dataset):  # type: ignore[misc]
    """Only what DataFusion calls. It is its own one fragment."""

    def __init__(self, feed: Feed, source: Source) -> None:
        self._feed, self._source = feed, source

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def get_fragments(self, *_: Any) -> list["FedTable"]:
        return [self]

    def scanner(self, *_: Any, columns: list[str] | None = None, **options: Any) -> _Scanner:
        assert options.get("filter") is None, "a limit over each table keeps filters above it"
        fields = self.schema if columns is None else map(self.schema.field, columns)
        return _Scanner(self._feed, self._source.name, pa.schema(fields))
