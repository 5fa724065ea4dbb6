"""Warmup across processes. Caches live in the servers, so the task asks each to warm itself."""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from typing import Any
from uuid import UUID

from trace_platform.errors import NotFoundError, PlatformError, UnavailableError
from trace_platform.lake import Lake
from trace_platform.maintenance.footer_preload import WarmupReport, warm
from trace_platform.maintenance.job import Job, TaskResult
from trace_platform.maintenance.table_hooks import hooks_of
from trace_platform.postgres import pins, warmups

_TICK_SECONDS = 0.25
_CATCH_UP_SECONDS = 5
_ACKNOWLEDGE_SECONDS = 1
_SILENCE = timedelta(seconds=3)
"""A server that acknowledges nothing for this long is not waited for."""
_log = logging.getLogger(__name__)


def needed(job: Job) -> bool:
    return bool(job.handle.snapshot.file_count and pins.live_servers(job.lake.database))


def warm_servers(job: Job) -> TaskResult:
    """A server that fails, or does not answer in time, is named among the problems."""
    servers = pins.live_servers(job.lake.database)
    if job.options.dry_run or not needed(job):
        return TaskResult(needed(job), {"servers": len(servers)})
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
    return TaskResult(bool(totals["files_warmed"] or problems), details)


def _ask(job: Job, servers: list[str]) -> dict[str, Mapping[str, Any] | None]:
    database = job.lake.database
    patience = job.lake.settings.warmup_timeout.total_seconds() + 2 * _CATCH_UP_SECONDS
    deadline = time.monotonic() + patience
    request = warmups.ask(database, servers, job.table_name, job.handle.snapshot.version)
    try:
        while True:
            silent = warmups.silent_servers(database, _SILENCE)
            answers = warmups.reports(database, request)
            awaited = {server for server, report in answers.items() if not report} - silent
            if not awaited or time.monotonic() > deadline:
                return answers
            time.sleep(0.05)
    finally:
        with suppress(UnavailableError):
            warmups.forget_answers(database, request)


class Warmer:
    """A server's side of warmup: at its start, and whenever maintenance asks."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._stop, self._warmed = lake, threading.Event(), threading.Event()
        self._requests: queue.SimpleQueue[warmups.WarmupRequest | None] = queue.SimpleQueue()
        self._taken: set[UUID] = set()
        # Two threads, so that requests are acknowledged while a warmup is under way.
        self._threads = [
            threading.Thread(target=task, name=name, daemon=True)
            for name, task in (("warmup", self._work), ("warmup-listener", self._listen))
        ]
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> bool:
        """False while `/readyz` should wait."""
        return self._warmed.is_set() or not self._lake.settings.ready_after_warmup

    def close(self) -> None:
        self._stop.set()
        self._requests.put(None)
        for thread in self._threads:
            thread.join(2)

    def _work(self) -> None:
        try:
            _log.info("Warmed the caches", extra=asdict(warm(self._lake, stop=self._stop)))
            with suppress(UnavailableError):
                for name in self._lake.catalog.handles:
                    with suppress(NotFoundError):  # A dataset may have been dropped meanwhile.
                        hooks_of(Job(self._lake, "warmup", name)).load_caches()
        finally:
            self._warmed.set()
        lake = self._lake
        while (request := self._requests.get()) and not self._stop.is_set():
            with self._surviving_errors():
                report = asdict(self._serve(request))
                warmups.answer(lake.database, lake.pins.reader_id, request.id, report)
            self._taken.discard(request.id)

    def _listen(self) -> None:
        while not self._stop.is_set():
            with self._surviving_errors():
                asked = time.monotonic()
                for heard in warmups.notices(self._lake.database, _TICK_SECONDS):
                    if self._stop.is_set():
                        return
                    if heard or time.monotonic() - asked > _ACKNOWLEDGE_SECONDS:
                        asked = time.monotonic()
                        self._take_requests()

    def _take_requests(self) -> None:
        # Copied first, or a request that is answered meanwhile would be taken again.
        taken = set(self._taken)
        for request in warmups.acknowledge(self._lake.database, self._lake.pins.reader_id):
            if request.id not in taken:
                self._taken.add(request.id)
                self._requests.put(request)

    @contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, PlatformError) and not self._stop.is_set():
                _log.exception("Could not answer a request for warmup")
            self._stop.wait(1)

    def _serve(self, request: warmups.WarmupRequest) -> WarmupReport:
        lake, name = self._lake, request.table
        if (
            name not in lake.catalog.handles
            or lake.catalog.snapshot(name).version < request.version
        ):
            lake.catalog.catch_up(_CATCH_UP_SECONDS)
        if name not in lake.catalog.handles:
            return WarmupReport(errors=1, first_error=f"The table {name} is not open.")
        return warm(lake, [name], self._stop)
