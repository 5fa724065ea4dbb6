"""Dashboards while spans arrive that no derived table holds yet."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.prepare import DERIVE_EVERY
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Timing, timed
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.server import Server
from trace_platform.bench.worker import Worker
from trace_platform.workloads import questions
from trace_platform.workloads.questions import Reply
from trace_platform.workloads.recording import generated, span_count
from trace_platform.workloads.truth import Bucket, Dashboard, WrongAnswerError

SPANS_PER_SECOND = 1000
_AHEAD = 5 * times.MINUTE
_PAUSE_SECONDS = 0.25


def dashboard_late_span(context: Context) -> Iterator[Measurement]:
    truth = context.truth
    filled = sorted(truth.everything.buckets)
    moment = filled[len(filled) // 2]
    old = truth.everything.buckets[moment]
    true = Dashboard(None, {**truth.everything.buckets, moment: Bucket(old.count + 1, old.errors)})
    request = ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(
        trace_id=bytes.fromhex(min(truth.probes, key=lambda p: abs(p.start - moment)).trace_id),
        span_id=b"latespan",
        name="late",
        start_time_unix_nano=moment * 1000,
        end_time_unix_nano=moment * 1000 + 1000,
    )
    with context.borrowed():
        context.reader().send(request.SerializeToString()).expect(200)
        context.await_readers()
        yield context.repeat("dashboard_late_span", questions.dashboard(truth, true))


def dashboard_live(context: Context) -> Iterator[Measurement]:
    """The lake's last hour by minute, while the traffic goes on from where the lake ends."""
    scratch, end = context.scratch, context.truth.end
    traces = round(context.effort.live_seconds * 100)
    payloads = generated(context.options.seed + 1, traces, start_ns=end * 1000)
    deriver, server = context.maintainer, context.reader(range_cache=True)
    context.stop_readers(spare=server)
    with context.borrowed(), scratch.maintained_by(deriver):
        feed = _Feed(server, payloads, context.truth.last_hour, end)
        feed.ask()
        meter = Meter(context.services.proxy).watch(server, lambda: feed.run(deriver))
        feed.ask()
        row = replace(meter.row("dashboard_live", alone=False), figures=feed.figures)
        yield scratch.described(row)


class _Feed:
    def __init__(
        self, server: Server, payloads: Sequence[bytes], past: Dashboard, end: int
    ) -> None:
        self._server, self._end = server, end
        self._payloads = [(payload, span_count(payload)) for payload in payloads]
        start = end + _AHEAD - times.HOUR
        self._past = Dashboard(None, {t: each for t, each in past.buckets.items() if t >= start})
        self._target = questions.stats_target(start, end + _AHEAD, times.MINUTE, None)
        self._sent: list[int] = []
        self._acknowledged: list[int] = []
        self.figures: dict[str, float] = {}

    def run(self, deriver: Worker[LakeBuilder]) -> list[Timing]:
        """Requests leave on schedule, whether or not earlier ones have been answered."""
        timings, began = [], time.monotonic()
        with ThreadPoolExecutor(32) as pool, ThreadPoolExecutor(1) as maintenance:
            sending = pool.submit(self._schedule, pool)
            derives: list[Future[Timing]] = []
            while not sending.done():
                if time.monotonic() - began > (len(derives) + 1) * DERIVE_EVERY.total_seconds():
                    derives.append(maintenance.submit(deriver.call, LakeBuilder.maintain, "derive"))
                time.sleep(_PAUSE_SECONDS)
                timings.append(self.ask())
            for sent in sending.result():
                sent.result()
            for derived in derives:
                derived.result()
        return timings

    def ask(self) -> Timing:
        fewest = sum(self._acknowledged)
        timing, reply = timed(lambda: self._server.get(self._target))
        self._check(reply, fewest, sum(self._sent))
        return timing

    def _check(self, reply: Reply, fewest: int, most: int) -> None:
        buckets = questions.buckets(reply)
        self._past.check({time: each for time, each in buckets.items() if time < self._end})
        live = sum(each.count for time, each in buckets.items() if time >= self._end)
        if not fewest <= live <= most:
            raise WrongAnswerError(
                f"A dashboard counted {live:,} live spans, when {fewest:,} had been acknowledged "
                f"and {most:,} sent."
            )

    def _schedule(self, pool: ThreadPoolExecutor) -> list[Future[None]]:
        began, sends = time.monotonic(), []
        for payload, spans in self._payloads:
            self._sent.append(spans)
            sends.append(pool.submit(self._send, payload, spans))
            time.sleep(max(0, began + sum(self._sent) / SPANS_PER_SECOND - time.monotonic()))
        self.figures = {"spans_per_second": sum(self._sent) / (time.monotonic() - began)}
        return sends

    def _send(self, payload: bytes, spans: int) -> None:
        self._server.send(payload).expect(200)
        self._acknowledged.append(spans)
