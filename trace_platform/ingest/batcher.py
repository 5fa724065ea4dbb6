"""Gathers concurrent requests into shared commits, within a bound on memory."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from trace_platform.errors import OverloadedError, PlatformError, UnavailableError
from trace_platform.ingest.append import SpanAppender
from trace_platform.ingest.batch import ingest_batch
from trace_platform.ingest.decode import IngestResult
from trace_platform.telemetry import metrics

_TURNAROUND_SECONDS = 0.03
_REQUEST_OVERHEAD = 16 * 1024
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _QueuedRequest:
    payload: bytes
    answer: Future[IngestResult]
    arrived: float


class Reservation:
    """Room in the queue for one request, which grows as its body arrives and is inflated."""

    def __init__(self, batcher: "Batcher") -> None:
        self._batcher = batcher
        self.size = 0

    def grow(self, size: int) -> None:
        self._batcher._take_room(size, self.size)
        self.size += size


class Batcher:
    """A server's queue of requests, and the thread that commits them in batches."""

    def __init__(
        self, appender: SpanAppender, before_answers: Callable[[], None] = lambda: None
    ) -> None:
        self._before_answers = before_answers
        self._appender, self._settings = appender, appender.settings
        self._changed = threading.Condition()
        self._queue: deque[_QueuedRequest] = deque()
        self._queued = self._reserved = 0
        self._closed = False
        self._began = self._answered = float("-inf")
        self._last_count = 0
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)
        self._thread.start()

    @contextmanager
    def reservation(self) -> Iterator[Reservation]:
        """Hold one from a request's first byte until its answer."""
        reservation = Reservation(self)
        try:
            reservation.grow(_REQUEST_OVERHEAD)
            yield reservation
        finally:
            with self._changed:
                self._reserved -= reservation.size
                metrics.INGEST_WAITING_BYTES.set(self._reserved)

    def submit(self, payload: bytes) -> Future[IngestResult]:
        """Queue a serialized OTLP request. The future is done once its spans are committed."""
        answer = Future[IngestResult]()
        with self._changed:
            if self._closed:
                raise UnavailableError("The server is shutting down.")
            self._queue.append(_QueuedRequest(payload, answer, time.monotonic()))
            self._queued += len(payload)
            self._changed.notify()
        return answer

    def close(self) -> None:
        """Commit what is queued, then stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _take_room(self, size: int, already: int) -> None:
        with self._changed:
            # A request that is alone always fits, or a large one could never get in.
            if (
                self._reserved > already
                and self._reserved + size > self._settings.ingest_queue_size
            ):
                metrics.INGEST_REFUSED.labels("overloaded").inc()
                raise OverloadedError("Spans are arriving faster than they can be committed.")
            self._reserved += size
            metrics.INGEST_WAITING_BYTES.set(self._reserved)

    def _run(self) -> None:
        while (batch := self._next_batch()) is not None:
            self._began = time.monotonic()
            outcomes = self._commit(batch)
            self._before_answers()
            self._answered, self._last_count = time.monotonic(), len(batch)
            for request, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, IngestResult):
                    request.answer.set_result(outcome)
                else:
                    request.answer.set_exception(outcome)
            del batch

    def _commit(self, batch: list[_QueuedRequest]) -> list[IngestResult | PlatformError]:
        try:
            return [*ingest_batch(self._appender, [r.payload for r in batch])] if batch else []
        except Exception as error:
            # Whatever went wrong, senders must keep their spans. They do only if told to retry.
            known = isinstance(error, PlatformError)
            _log.error("A batch was not committed", extra={"cause": str(error)}, exc_info=not known)
            metrics.INGEST_REFUSED.labels("unavailable").inc(len(batch))
            cause = str(error) if known else "The commit failed; the server's log has the cause."
            return [UnavailableError(cause) for _ in batch]

    def _next_batch(self) -> list[_QueuedRequest] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            due = self._began + self._settings.ingest_interval.total_seconds()
            self._changed.wait_for(self._no_use_waiting, max(0.0, due - time.monotonic()))
            if not self._queue:
                return None
            batch, size = [], 0
            while self._queue and (
                not size or size + len(self._queue[0].payload) <= self._settings.ingest_batch_size
            ):
                request = self._queue.popleft()
                size += len(request.payload)
                if request.answer.set_running_or_notify_cancel():
                    batch.append(request)
            self._queued -= size
            return batch

    def _no_use_waiting(self) -> bool:
        if self._closed or self._queued >= self._settings.ingest_batch_size:
            return True
        # Senders with a backlog send again as soon as they are answered, and then wait for us.
        # Once they are all back, waiting would gather nothing more.
        if len(self._queue) < self._last_count:
            return False
        window = _TURNAROUND_SECONDS + 0.002 * self._last_count
        back = sum(0 <= request.arrived - self._answered <= window for request in self._queue)
        return back >= self._last_count
