"""Filling this process's footer cache, newest files first and within caps."""

import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal

from trace_platform import times
from trace_platform.errors import PlatformError
from trace_platform.lake import Lake
from trace_platform.storage.delta.files import DataFile
from trace_platform.storage.parquet.footer import GUESSED_TAIL, Footer
from trace_platform.tables.declaration import Table

_TICK_SECONDS = 0.25


@dataclass
class WarmupReport:
    """What one process did to warm its footer cache."""

    files_tried: int = 0
    files_warmed: int = 0
    """Read now. The other files that were tried were cached already, or failed."""
    bytes: int = 0
    seconds: float = 0
    errors: int = 0
    first_error: str | None = None
    stopped_by: Literal["files", "size", "time"] | None = None
    """The cap that left some files of the window cold."""


def warm(
    lake: Lake, tables: Collection[str] | None = None, stop: threading.Event | None = None
) -> WarmupReport:
    """Footers hold the bloom filters too, so a lookup in a warm file needs only its rows."""
    settings, report, began = lake.settings, WarmupReport(), time.monotonic()
    deadline = began + settings.warmup_timeout.total_seconds()
    cold = _cold(lake, lake.catalog.handles if tables is None else tables, report)
    running: dict[Future[list[Footer]], DataFile] = {}
    upcoming = next(cold, None)
    while upcoming or running:
        if time.monotonic() >= deadline or (stop and stop.is_set()):
            report.stopped_by = "time"
            break
        while upcoming and len(running) < settings.warmup_concurrency:
            load = lake.store.submit(
                lambda item: lake.scanner.footers(item[0], [item[1]]), upcoming
            )
            running[load], upcoming = upcoming[1], next(cold, None)
        for load in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
            file = running.pop(load)
            try:
                load.result()
            except PlatformError as error:
                report.errors += 1
                report.first_error = report.first_error or str(error)
            else:
                report.files_warmed += 1
                report.bytes += _footer_size(file)
    report.seconds = round(time.monotonic() - began, 3)
    return report


def _cold(
    lake: Lake, tables: Collection[str], report: WarmupReport
) -> Iterator[tuple[Table, DataFile]]:
    """Tables take turns. Cached files count toward the caps, or each run would evict the last."""
    room = min(lake.settings.warmup_size, lake.scanner.footer_cache.capacity)
    turns = zip_longest(*(_recent(lake, name) for name in tables))
    for table, file in filter(None, chain.from_iterable(turns)):
        room -= _footer_size(file)
        if room < 0 or report.files_tried >= lake.settings.warmup_files:
            report.stopped_by = "size" if room < 0 else "files"
            return
        report.files_tried += 1
        if file.key not in lake.scanner.footer_cache:
            yield table, file


def _recent(lake: Lake, name: str) -> Iterator[tuple[Table, DataFile]]:
    """Newest first. The window ends at the newest data, so that an idle lake is warmed too."""
    table, partitions = lake.catalog.handle(name).table, lake.catalog.snapshot(name).partitions
    settings, now = lake.settings, times.micros(lake.clock())
    derived = table.written_by in ("derive", "index")
    window = times.micros(settings.warmup_derived_window if derived else settings.warmup_window)
    start = None
    for day in sorted(partitions, reverse=True) if window else ():
        ends = [(file.time_span(table)[1], file) for file in partitions[day].files.values()]
        for end, file in sorted(ends, key=lambda pair: pair[0], reverse=True):
            if start is None and day <= now // times.DAY:
                start = min(end, now) - window
            if start is not None and end < start:
                return
            yield table, file


def _footer_size(file: DataFile) -> int:
    return min(file.size, file.tail_bytes or GUESSED_TAIL)
