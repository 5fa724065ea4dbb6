"""The checks that need a server. Those of one run share its scratch lake and its meters."""

from contextlib import ExitStack, suppress

from trace_platform.checks.latency.budgets import judge
from trace_platform.checks.latency.live import live_scenario
from trace_platform.checks.latency.meter import Meter, Serve, open_meter
from trace_platform.checks.latency.scratch import Scratch, open_scratch
from trace_platform.checks.model import Verdict, Violation, nothing_to_judge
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
    "Run `trace-platform maintain all`. If this lake needs more, set TRACE_PLATFORM_GATE_BUDGETS."
)


class LatencyChecks:
    def __init__(self, serve: Serve, *, use_baseline: bool = True) -> None:
        self._serve, self._use_baseline, self._exits = serve, use_baseline, ExitStack()
        self._scratch: Scratch | None = None
        self._live: Meter | None = None
        self.requests: dict[str, float] = {}
        """By scenario, for those that passed on the scratch lake."""

    def on_scratch(self, platform: Platform, kind: str) -> Verdict:
        scratch, baseline = self._scratch_for(platform), {}
        with suppress(UnavailableError):  # The check of the control schema then fails.
            baseline = gate.baseline(platform.lake.database) if self._use_baseline else {}
        scenarios = scratch.scenarios(kind)
        verdict = judge(scratch.meter, scenarios, baseline, _CODE_ADVICE)
        if verdict.passed:
            self.requests |= {s.name: verdict.figures[f"{s.name}/requests"] for s in scenarios}
        return verdict

    def on_live(self, platform: Platform, kind: str) -> Verdict:
        if not users_files(platform.lake.catalog.snapshot(TRACE_SPANS).files()):
            return nothing_to_judge("the lake has no spans")
        if not self._live:
            self._live = self._exits.enter_context(open_meter(platform.settings, self._serve))
        return judge(self._live, [live_scenario(self._live.platform.lake, kind)], {}, _DATA_ADVICE)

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
        figures = {"files": files}
        return Verdict(passed=not violations, detail=detail, figures=figures, violations=violations)

    def close(self) -> None:
        self._exits.close()

    def _scratch_for(self, platform: Platform) -> Scratch:
        if not self._scratch:
            self._scratch = self._exits.enter_context(open_scratch(platform.settings, self._serve))
        return self._scratch
