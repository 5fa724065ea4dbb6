"""What a table's log costs: after many commits, and with many writers."""

from collections.abc import Iterator
from dataclasses import replace

from trace_platform import times
from trace_platform.bench.data.recording import generated, restamped
from trace_platform.bench.keeper import Keeper
from trace_platform.bench.results import Measurement
from trace_platform.bench.sampling import Timing, summarize
from trace_platform.bench.scenarios.context import Context


def history(context: Context) -> Iterator[Measurement]:
    """The lake is maintained before each measurement, as it would have been all along."""
    proxy, effort = context.rig.proxy, context.effort
    start_ns = (context.midnight - times.HOUR) * 1000
    batch = generated(context.options.seed, 5, per_request=5, start_ns=start_ns)
    made = 0

    def batches(count: int) -> list[bytes]:
        nonlocal made
        made += count
        return [restamped(batch, n, n * 10**9)[0] for n in range(made - count, made)]

    measured = context.maintainer
    with context.empty_site() as site, site.maintained_by(measured, counted=True):
        for length, commits in zip(("short", "long"), effort.past_commits, strict=True):
            site.keeper.call(Keeper.append, batches(effort.past_commits[0]))
            site.keeper.call(Keeper.age, commits)
            site.keeper.call(Keeper.maintain, "derive", "compact", "checkpoint", thorough=True)
            measured.call(Keeper.facts)
            proxy.reset()
            steps: dict[str, list[Timing]] = {"commit": [], "derive": []}
            steps["open"] = [measured.call(Keeper.time_opening) for _ in range(effort.starts)]
            for _ in range(effort.starts):
                steps["commit"] += measured.call(Keeper.append, batches(1))
                steps["derive"].append(measured.call(Keeper.maintain, "derive"))
            requests = proxy.requests()
            for step in ("open", "commit", "derive"):
                row = summarize(f"history/{step}_{length}", steps[step], requests)
                yield site.described(replace(row, figures={"past_commits": commits}))


def commit_rate(context: Context) -> Iterator[Measurement]:
    """Writers that never pause, each with its own view of one table."""
    start_ns, proxy = (context.midnight - times.HOUR) * 1000, context.rig.proxy
    [request] = generated(context.options.seed, 5, per_request=5, start_ns=start_ns)
    seconds, racer = context.effort.writer_seconds / 3, context.maintainer
    with context.empty_site() as site, site.maintained_by(racer, counted=True):
        for writers in context.effort.racing_writers:
            proxy.reset()
            timings = racer.call(Keeper.race, request, writers, seconds)
            began, ended = min(t.start for t in timings), max(t.end for t in timings)
            requests = [each for each in proxy.requests() if each.start >= began]
            row = summarize(f"commit_rate/{writers}", timings, requests, alone=False)
            yield replace(row, figures={"commits_per_second": len(timings) / (ended - began)})
