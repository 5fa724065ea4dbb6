"""The same rows in the other layouts that peers read."""

import itertools
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import obstore
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema, convert_to_deltalake, write_deltalake
from obstore.store import from_url

from trace_platform import times
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.pool import microseconds
from trace_platform.workloads.workload import Workload

OURS, APPENDS, SORTED = "our table", "default appends", "sorted by day"
_PARTITION = TRACE_SPANS.partition_column
_MOST_APPENDS = 360
_SORTED_GROUP_ROWS = 8192
_SORTED_AT_ONCE = 400_000


class LayoutWriter:
    """Writes copies of the lake's spans in other Delta layouts, for the peers to read."""

    def __init__(self, workload: Workload, scratch: Path) -> None:
        self._workload, self._scratch = workload, scratch

    def default_appends(self, url: str) -> None:
        """Far fewer than a collector would make: one for each hour, at most 360."""
        workload = self._workload
        rows = workload.shape.spans // _MOST_APPENDS if workload.shape.streamed else 1
        table: DeltaTable | None = None
        for spans in gathered(workload.arrivals(), rows):
            write_deltalake(table or url, _dated(spans), mode="append", partition_by=[_PARTITION])
            table = table or DeltaTable(url)
        DeltaTable(url).create_checkpoint()

    def sorted_by_day(self, url: str) -> None:
        """One file a day in trace-id order, with row groups small enough for lookups."""
        workload = self._workload
        days = range(workload.start // times.DAY, (workload.end - 1) // times.DAY + 1)
        ranges = min(256, workload.shape.spans // len(days) // _SORTED_AT_ONCE + 1)
        store: Any = from_url(url, client_options={"allow_http": True})
        pieces = (spans for spans in workload.arrivals() if len(spans))
        # pyarrow writes the files, since write_deltalake does not keep the order of its batches.
        for day, its in itertools.groupby(pieces, lambda s: int(microseconds(s)[0]) // times.DAY):
            with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
                with pq.ParquetWriter(
                    file.name, TRACE_SPANS.file_schema, compression="zstd"
                ) as out:
                    for spans in self._sorted(its, ranges):
                        out.write_table(spans, _SORTED_GROUP_ROWS)
                key = f"{_PARTITION}={times.from_day_number(day)}/{uuid.uuid4().hex}.parquet"
                obstore.put(store, key, Path(file.name))
        partitions = Schema.from_arrow(pa.schema([(_PARTITION, pa.date32())]))
        convert_to_deltalake(url, partition_by=partitions, partition_strategy="hive")

    def _sorted(self, pieces: Iterable[pa.Table], ranges: int) -> Iterator[pa.Table]:
        """A day too large for memory is first spread over files, by ranges of ids."""
        if ranges == 1:
            yield pa.concat_tables(pieces).sort_by("trace_id")
            return
        edges = ["", *(f"{256 * n // ranges:02x}" for n in range(1, ranges)), "g"]
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            paths = [f"{folder}/{n}" for n in range(ranges)]
            with ExitStack() as stack:
                streams: list[pa.RecordBatchStreamWriter] = []
                for spans in pieces:
                    streams = streams or [
                        stack.enter_context(pa.ipc.new_stream(path, spans.schema, options=options))
                        for path in paths
                    ]
                    ids = spans["trace_id"]
                    for stream, (low, high) in zip(streams, itertools.pairwise(edges), strict=True):
                        mine = pc.and_(pc.greater_equal(ids, low), pc.less(ids, high))
                        stream.write_table(spans.filter(mine))
            for path in paths:
                yield pa.ipc.open_stream(path).read_all().sort_by("trace_id")


def gathered(pieces: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The pieces, joined until each has this many rows."""
    held: list[pa.Table] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= max(rows, 1):
            yield pa.concat_tables(held)
            held = []
    if sum(map(len, held)):
        yield pa.concat_tables(held)


def _dated(spans: pa.Table) -> pa.Table:
    days = pa.array((microseconds(spans) // times.DAY).astype("int32")).cast(pa.date32())
    return spans.append_column(_PARTITION, days)
