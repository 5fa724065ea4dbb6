"""What a table's log costs: after many commits, and with many writers."""

from collections.abc import Iterator
from dataclasses import replace

from trace_platform import times
from trace_platform.bench.lake_builder import LakeBuilder
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, elapsed, summarize
from trace_platform.bench.scenarios.context import Context
from trace_platform.bench.worker import run_worker
from trace_platform.bench.writers import Writers
from trace_platform.tables.trace_spans import TRACE_SPANS
from trace_platform.workloads.recording import generated, restamped
from trace_platform.workloads.truth import WrongAnswerError


def history(context: Context) -> Iterator[Measurement]:
    """The lake is maintained before each measurement, as it would have been all along."""
    proxy, effort = context.services.proxy, context.effort
    start_ns = (context.midnight - times.HOUR) * 1000
    batch = generated(context.options.seed, 5, per_request=5, start_ns=start_ns)
    made = 0

    def batches(count: int) -> list[bytes]:
        nonlocal made
        made += count
        return [restamped(batch, n, n * 10**9)[0] for n in range(made - count, made)]

    measured = context.maintainer
    with context.empty_site() as scratch, scratch.maintained_by(measured, counted=True):
        for length, commits in zip(("short", "long"), effort.past_commits, strict=True):
            scratch.builder.call(LakeBuilder.append, batches(effort.past_commits[0]))
            scratch.builder.call(LakeBuilder.age, commits)
            scratch.builder.call(
                LakeBuilder.maintain, "derive", "compact", "checkpoint", thorough=True
            )
            measured.call(LakeBuilder.facts)
            proxy.reset()
            steps: dict[str, list[Timing]] = {"commit": [], "derive": []}
            steps["open"] = [measured.call(LakeBuilder.time_opening) for _ in range(effort.starts)]
            for _ in range(effort.starts):
                steps["commit"] += measured.call(LakeBuilder.append, batches(1))
                steps["derive"].append(measured.call(LakeBuilder.maintain, "derive"))
            requests = proxy.requests()
            for step in ("open", "commit", "derive"):
                row = summarize(f"history/{step}_{length}", steps[step], requests)
                yield scratch.described(replace(row, figures={"past_commits": commits}))


def commit_rate(context: Context) -> Iterator[Measurement]:
    """Writers that never pause, each with its own view of one table and its own group commit."""
    start_ns, proxy = (context.midnight - times.HOUR) * 1000, context.services.proxy
    [request] = generated(context.options.seed, 5, per_request=5, start_ns=start_ns)
    seconds = context.effort.writer_seconds * 2 / 3
    for writers in context.effort.racing_writers:
        with context.empty_site() as scratch:
            environment = context.services.environment(scratch.name, proxy.front)
            with run_worker(environment, Writers, request) as racer:
                proxy.reset()
                race = racer.call(Writers.race, writers, seconds)
            spans = scratch.builder.call(LakeBuilder.facts)[TRACE_SPANS.name]
        timings = race.timings
        if not len(timings) <= spans.files <= len(timings) + race.retries:
            raise WrongAnswerError(
                f"{len(timings):,} batches were acknowledged, and {spans.files:,} committed."
            )
        began, took = min(each.start for each in timings), elapsed(timings)
        requests = [each for each in proxy.requests() if began <= each.start <= began + took]
        following = sum(each.kind == "get" and "/_delta_log/" in each.key for each in requests)
        figures = {
            "batches_per_second": len(timings) / took,
            "batches_per_commit": len(timings) / spans.version,
            "own_requests_per_batch": (len(requests) - following) / len(timings),
            "log_reads_per_batch": following / len(timings),
            "retries": race.retries,
            "busy_cores": race.cpu_seconds / took,
        }
        row = summarize(f"commit_rate/{writers}", timings, requests, alone=False)
        yield replace(row, figures=figures)
