"""From OTLP bytes to a commit: its cost in CPU and bytes, and its latency among rivals."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Meter, Timing, elapsed
from trace_platform.bench.scenarios import sdk
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.server import Server, stored_spans
from trace_platform.bench.usage import cpu_seconds
from trace_platform.bench.worker import run_worker
from trace_platform.spans import duplicates
from trace_platform.spans.reading import KEY
from trace_platform.tables.attribute_index import ATTRIBUTE_INDEX
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.pool import microseconds
from trace_platform.workloads.recording import generated, restamped, span_count, spans_of
from trace_platform.workloads.truth import WrongAnswerError

WRITERS = 4
_MOST_SENDERS, _BYTES_IN_FLIGHT = 128, 16 * 2**20
"""A busy site has many senders. With few small requests, a commit's fixed cost is all there is."""
_SMALL_TRACES = 10
_RETRY_SECONDS = 1
_PACE_SECONDS = 0.05
"""A sender has one request in hand for each such time, which is more than it can get through."""


def copies_to_ingest(context: Context) -> tuple[list[bytes], int]:
    """The recording, as often as it takes, and its count of distinct spans."""
    spans = spans_of(context.recording)
    copies = math.ceil(context.effort.ingest_spans / len(spans))
    shift = context.midnight - times.DAY - int(microseconds(spans).min())
    requests = [
        request
        for copy in range(copies)
        for request in restamped(context.recording, copy, (shift + copy * times.MINUTE) * 1000)
    ]
    return requests, copies * len(duplicates.distinct(spans, KEY))


def ingest(context: Context) -> Iterator[Measurement]:
    requests, distinct = copies_to_ingest(context)
    recorded = spans_of(context.recording)
    size = _stored_size(context)
    senders = min(_MOST_SENDERS, 1 + _BYTES_IN_FLIGHT * len(requests) // sum(map(len, requests)))
    with context.empty_site() as scratch, scratch.server() as server:
        # The first commit loads code and makes a table of bounds.
        [first] = generated(context.options.seed + 1, 1, per_request=1)
        _send(server, first)
        pids = (server.pid, context.services.postgres_pid)
        before = [cpu_seconds(pid) for pid in pids]
        with ThreadPoolExecutor(senders) as pool:
            meter = Meter(context.services.proxy)
            meter.watch(server, lambda: list(pool.map(lambda each: _send(server, each), requests)))
        in_server, in_postgres = (cpu_seconds(p) - b for p, b in zip(pids, before, strict=True))
        _require_stored(server, distinct + span_count(first))
        spans = len(recorded) * len(requests) // len(context.recording)
        figures = {
            "spans": spans,
            "senders": senders,
            "spans_per_second": spans / elapsed(meter.timings),
            "spans_per_cpu_second": spans / (in_server + in_postgres),
            "server_cpu_seconds": in_server,
            "postgres_cpu_seconds": in_postgres,
            "bytes_per_span": size / len(recorded),
        }
        yield scratch.described(replace(meter.row("ingest", alone=False), figures=figures))


def _stored_size(context: Context) -> int:
    """Of the recording's spans and their index. Copies of it would compress too well."""
    with context.empty_site() as scratch:
        scratch.builder.call(LakeBuilder.append, [b"".join(context.recording)])
        scratch.builder.call(LakeBuilder.maintain, "cluster", "index", thorough=True)
        tables = scratch.builder.call(LakeBuilder.facts)
    return tables[TRACE_SPANS.name].bytes + tables[ATTRIBUTE_INDEX.name].bytes


def ingest_four_writers(context: Context) -> Iterator[Measurement]:
    """Each server's sender sends again once answered, so that all four keep racing for the log."""
    seconds, start_ns = context.effort.writer_seconds, (context.midnight - times.HOUR) * 1000
    small = generated(0, _SMALL_TRACES, per_request=_SMALL_TRACES, start_ns=start_ns)
    each = math.ceil(seconds / _PACE_SECONDS)
    with context.empty_site() as scratch, ExitStack() as stack, ThreadPoolExecutor(WRITERS) as pool:
        environment = context.services.environment(scratch.name, context.services.store)
        application = stack.enter_context(run_worker(environment, sdk.Application))
        servers = list(pool.map(lambda _: stack.enter_context(scratch.server()), range(WRITERS)))
        application.call(sdk.Application.connect, servers[0].port)
        backlogs = [
            [restamped(small, seed, seed * 10**8)[0] for seed in range(n, WRITERS * each, WRITERS)]
            for n in range(WRITERS)
        ]
        made = 0

        def race() -> list[Timing]:
            nonlocal made
            sending = pool.map(_send_for, [seconds] * WRITERS, servers, backlogs)
            made = application.call(sdk.Application.emit, seconds)
            return [timing for timings in sending for timing in timings]

        meter = Meter(context.services.proxy).watch(servers[0], race)
        # A server that commits has read all commits before its own. These spans are repeats.
        _send(servers[0], backlogs[0][0])
        kept = stored_spans(servers[0], sdk.SERVICE)
        _require_stored(servers[0], kept + len(meter.timings) * span_count(small[0]))
        row = meter.row("ingest_four_writers", alone=False)
        yield scratch.described(
            replace(row, figures={"sdk_spans": made, "sdk_spans_dropped": made - kept})
        )


def _send(server: Server, payload: bytes) -> Timing:
    """A full queue is tried again, as OTLP asks, and the time includes that."""
    start = time.monotonic()
    while (reply := server.send(payload)).status == 429:
        time.sleep(_RETRY_SECONDS)
    reply.expect(200)
    return Timing(start, time.monotonic())


def _send_for(seconds: float, server: Server, payloads: Sequence[bytes]) -> list[Timing]:
    deadline = time.monotonic() + seconds
    return [_send(server, payload) for payload in payloads if time.monotonic() < deadline]


def _require_stored(server: Server, acknowledged: int) -> None:
    if (stored := stored_spans(server)) != acknowledged:
        raise WrongAnswerError(f"{acknowledged:,} spans were acknowledged, and {stored:,} stored.")
