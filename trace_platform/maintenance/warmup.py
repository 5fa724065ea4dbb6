"""Warmup across processes. Caches live in the servers, so the task asks each to warm itself."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from trace_platform.control import pins, warmups
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.lake.lake import Lake
from trace_platform.maintenance.job import Job, Outcome
from trace_platform.maintenance.warming import WarmupReport, warm
from trace_platform.tables.trace_spans import TRACE_SPANS

_TICK_SECONDS = 0.25
_CATCH_UP_SECONDS = 5
_log = logging.getLogger(__name__)


def needed(job: Job) -> bool:
    return bool(job.handle.snapshot.file_count and pins.live_servers(job.lake.database))


def warm_servers(job: Job) -> Outcome:
    """A server that fails, or does not answer in time, is named among the problems."""
    servers = pins.live_servers(job.lake.database)
    if job.options.dry_run or not needed(job):
        return Outcome(needed(job), {"servers": len(servers)})
    with job.lease():
        job.tell(f"asking {len(servers)} servers")
        answers = _ask(job, servers)
    reports = [report for report in answers.values() if report]
    totals = {
        name: sum(report[name] for report in reports)
        for name in ("files_tried", "files_warmed", "bytes", "errors")
    }
    problems = [
        f"{server}: {report['first_error'] if report else 'no answer'}"
        for server, report in answers.items()
        if not report or report["errors"]
    ]
    details = {
        "servers": len(answers),
        **totals,
        "slowest_seconds": max((report["seconds"] for report in reports), default=0),
        "stopped_by": sorted({report["stopped_by"] for report in reports} - {None}),
        "problems": problems,
    }
    return Outcome(bool(totals["files_warmed"] or problems), details)


def _ask(job: Job, servers: list[str]) -> dict[str, Mapping[str, Any] | None]:
    database = job.lake.database
    patience = job.lake.settings.warmup_timeout.total_seconds() + 2 * _CATCH_UP_SECONDS
    deadline = time.monotonic() + patience
    request = warmups.ask(database, servers, job.table_name, job.handle.snapshot.version)
    try:
        while not all((answers := warmups.reports(database, request)).values()):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        return answers
    finally:
        with suppress(UnavailableError):
            warmups.withdraw(database, request)


class Warmer:
    """A server's side of warmup: at its start, and whenever maintenance asks."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._stop, self._warmed = lake, threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="warmup", daemon=True)
        self._thread.start()

    @property
    def ready(self) -> bool:
        """False while `/readyz` should wait."""
        return self._warmed.is_set() or not self._lake.settings.ready_after_warmup

    def close(self) -> None:
        self._stop.set()
        self._thread.join(2)

    def _run(self) -> None:
        try:
            _log.info("Warmed the caches", extra=asdict(warm(self._lake, stop=self._stop)))
            # The first lookup would otherwise ask Postgres which of all the files have bounds.
            with suppress(UnavailableError):
                self._lake.locator.uncovered(self._lake.snapshot(TRACE_SPANS))
        finally:
            self._warmed.set()
        while not self._stop.is_set():
            try:
                self._listen()
            except Exception as error:
                if not isinstance(error, PlatformError) and not self._stop.is_set():
                    _log.exception("Could not answer a request for warmup")
                self._stop.wait(1)

    def _listen(self) -> None:
        lake, polled = self._lake, time.monotonic()
        for heard in warmups.notices(lake.database, _TICK_SECONDS):
            if self._stop.is_set():
                return
            if heard or time.monotonic() - polled > lake.settings.poll_interval.total_seconds():
                polled = time.monotonic()
                for request in warmups.pending(lake.database, lake.reader_id):
                    report = asdict(self._serve(request))
                    warmups.answer(lake.database, lake.reader_id, request.id, report)

    def _serve(self, request: warmups.Request) -> WarmupReport:
        lake, name = self._lake, request.table
        if name not in lake.handles or lake.snapshot(name).version < request.version:
            lake.catch_up(_CATCH_UP_SECONDS)
        if name not in lake.handles:
            return WarmupReport(errors=1, first_error=f"The table {name} is not open.")
        return warm(lake, [name], self._stop)
