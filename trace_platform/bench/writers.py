"""Simulated servers that append to one table through the real group commit. It runs in a worker.

Each has its own connections and its own view of the table, and follows the others' commits. They
share one process, so each batch is a file that was encoded beforehand: otherwise the figures would
be those of one interpreter encoding for all of them.
"""

import itertools
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from trace_platform import times
from trace_platform.bench.sampling import Timing, within
from trace_platform.errors import UnavailableError
from trace_platform.ingest.group_commit import GroupCommit
from trace_platform.lake import Lake
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform.storage.parquet import writer
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.recording import spans_of

_CONNECTIONS = 3
"""For each writer, so that 64 stay within the connections that the embedded Postgres allows."""
_MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class Race:
    """What several writers achieved together."""

    timings: Sequence[Timing]
    """Of each batch, from its first upload until it was acknowledged."""
    retries: int
    cpu_seconds: float


class Writers:
    """Races writers that never pause."""

    def __init__(self, request: bytes) -> None:
        [self._file] = writer.encode(TRACE_SPANS, spans_of([request]))

    def race(self, count: int, seconds: float) -> Race:
        settings = load_settings(server_role="ingest", postgres_connections=_CONNECTIONS)
        with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
            opened = (open_platform(settings, "server") for _ in range(count))
            lakes = [platform.lake for platform in pool.map(stack.enter_context, opened)]
            commits = [GroupCommit(lake.database, lake.pins.reader_id) for lake in lakes]
            for each in commits:
                stack.enter_context(closing(each))

            def write(lake: Lake, commit: GroupCommit) -> list[tuple[Timing, int]]:
                turns = within(seconds, itertools.count(), fewest=1)
                return [self._append(lake, commit) for _ in turns]

            idle = time.process_time()
            batches = [batch for some in pool.map(write, lakes, commits) for batch in some]
            spent = time.process_time() - idle
        return Race([timing for timing, _ in batches], sum(n for _, n in batches), spent)

    def _append(self, lake: Lake, commit: GroupCommit) -> tuple[Timing, int]:
        """A batch that is refused is sent again, as by an SDK. Also gives how often that was."""
        start, retries = time.monotonic(), 0
        while True:
            try:
                staged = writer.upload(lake.store, TRACE_SPANS, [self._renamed()])
                commit.commit(lake.catalog.handle(TRACE_SPANS), staged)
                return Timing(start, time.monotonic()), retries
            except UnavailableError:
                if (retries := retries + 1) == _MOST_ATTEMPTS:
                    raise

    def _renamed(self) -> writer.EncodedFile:
        staged = self._file.staged
        path = f"{staged.path.rpartition('/')[0]}/{uuid.uuid4().hex}.parquet"
        action = staged.action | {"path": path}
        staged = replace(staged, path=path, action=action, staged_at=times.elapsed())
        return replace(self._file, staged=staged)
