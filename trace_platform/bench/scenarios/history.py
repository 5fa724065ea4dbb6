"""Whether opening the lake, committing and deriving cost more after more commits."""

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
        for length, commits in (("short", effort.past_commits), ("long", 10 * effort.past_commits)):
            site.keeper.call(Keeper.append, batches(commits - made))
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
