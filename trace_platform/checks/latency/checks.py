"""The checks that need a server. Those of one run share its scratch lake and its meters."""

from contextlib import ExitStack, suppress

from trace_platform.checks.latency.budgets import Baseline, judge
from trace_platform.checks.latency.live import live_scenario
from trace_platform.checks.latency.meter import Meter, Scenario, Serve, open_meter
from trace_platform.checks.latency.scratch import Scratch, open_scratch
from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.checks.partitioning import check_partitioning
from trace_platform.checks.profiles import check_profile
from trace_platform.errors import UnavailableError
from trace_platform.postgres import gate
from trace_platform.runtime import Platform
from trace_platform.spans.canaries import users_files
from trace_platform.tables.trace_spans import TRACE_SPANS

_CODE_ADVICE = (
    "This release, or its settings, made reads dearer: find the change with `trace-platform "
    "bench`. If the cost is meant, set TRACE_PLATFORM_GATE_BUDGETS and run `trace-platform check "
    "--accept-baseline`."
)
_DATA_ADVICE = (
    "Run `trace-platform maintain all`. If this lake needs more, set TRACE_PLATFORM_GATE_BUDGETS "
    "and accept a new baseline."
)


class LatencyChecks:
    """Measures what reads cost, for the checks of one run, which share its scratch lake."""

    def __init__(self, serve: Serve, *, use_baseline: bool = True) -> None:
        self._serve, self._use_baseline, self._exits = serve, use_baseline, ExitStack()
        self._scratch: Scratch | None = None
        self._live: Meter | None = None
        self.requests: dict[str, float] = {}
        """By scenario, for those that passed: what would be accepted as the next baseline."""

    def on_scratch(self, platform: Platform, kind: str) -> Verdict:
        scratch = self._scratch_for(platform)
        baseline = Baseline(self._accepted(platform), 1 + platform.settings.gate_baseline_tolerance)
        return self._judge(scratch.meter, scratch.scenarios(kind), baseline, _CODE_ADVICE)

    def on_live(self, platform: Platform, kind: str, table: str) -> Verdict:
        if not users_files(platform.lake.catalog.snapshot(TRACE_SPANS).files()):
            return skipped("the lake has no spans")
        if not self._live:
            self._live = self._exits.enter_context(open_meter(platform.settings, self._serve))
        # The count rises and falls by this much between one compaction and the next.
        slack = platform.lake.catalog.snapshot(table).table.maintenance.compact_min_files
        factor = platform.settings.gate_live_baseline_factor
        baseline = Baseline(self._accepted(platform), factor, slack)
        scenario = live_scenario(self._live.platform.lake, kind, table)
        return self._judge(self._live, [scenario], baseline, _DATA_ADVICE)

    def written_layout(self, platform: Platform) -> Verdict:
        scratch = self._scratch_for(platform).meter.platform
        violations = [
            Violation(
                f"{name}:", str(verdict.violations[0]) if verdict.violations else verdict.detail
            )
            for name in scratch.lake.catalog.handles
            for check in (check_partitioning, check_profile)
            if not (verdict := check(scratch, name)).passed
        ]
        files = sum(handle.snapshot.file_count for handle in scratch.lake.catalog.handles.values())
        detail = f"The {files} files that this release wrote to a scratch lake are as declared."
        if violations:
            detail = f"This release writes a wrong layout: {violations[0]}. Mend its writer."
        figures = {"sample_size": files, "files": files}
        return Verdict(passed=not violations, detail=detail, figures=figures, violations=violations)

    def close(self) -> None:
        self._exits.close()

    def _accepted(self, platform: Platform) -> dict[str, float]:
        with suppress(UnavailableError):  # The check of the control schema then fails.
            return gate.baseline(platform.lake.database) if self._use_baseline else {}
        return {}

    def _judge(
        self, meter: Meter, scenarios: list[Scenario], baseline: Baseline, advice: str
    ) -> Verdict:
        verdict = judge(meter, scenarios, baseline, advice)
        if verdict.passed:
            self.requests |= {s.name: verdict.figures[f"{s.name}/requests"] for s in scenarios}
        return verdict

    def _scratch_for(self, platform: Platform) -> Scratch:
        if not self._scratch:
            self._scratch = self._exits.enter_context(open_scratch(platform.settings, self._serve))
        return self._scratch
