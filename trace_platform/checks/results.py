"""Running one check, and what its verdict means for a deployment."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trace_platform import times
from trace_platform.checks.context import CheckContext
from trace_platform.checks.model import Check, Verdict, skipped
from trace_platform.errors import PlatformError, UnavailableError
from trace_platform.postgres.gate import Waiver
from trace_platform.storage.store import MissingObjectError

MOST_OFFENCES_SHOWN = 100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckResult:
    """One run of a check, and what its verdict means for a deployment."""

    check: Check
    verdict: Verdict
    ran: bool = True
    seconds: float = 0
    waiver: Waiver | None = None

    @property
    def blocking(self) -> bool:
        """Whether a failure stops the deployment."""
        serious = (self.check.blocking and not self.verdict.only_warns) or not self.ran
        return serious and not self.waiver

    @property
    def blocks(self) -> bool:
        return self.blocking and not self.verdict.passed

    @property
    def status(self) -> str:
        if self.verdict.passed:
            return "skipped" if self.verdict.skipped else "passed"
        if self.blocks:
            return "failed" if self.ran else "error"
        return "waived" if self.waiver else "warning"

    @property
    def detail(self) -> str:
        if not (waiver := self.waiver):
            return self.verdict.detail
        until = times.rfc3339(waiver.expires_at.replace(microsecond=0))
        return f"{self.verdict.detail} Waived by {waiver.granted_by} until {until}: {waiver.reason}"

    def as_json(self) -> dict[str, Any]:
        return {
            "asset": self.check.asset,
            "name": self.check.name,
            "passed": self.verdict.passed,
            "blocking": self.blocking,
            "detail": self.detail,
            "status": self.status,
            "seconds": self.seconds,
            "figures": dict(self.verdict.figures),
            "offences": [vars(each) for each in self.verdict.violations[:MOST_OFFENCES_SHOWN]],
        }


def passed(outcomes: Sequence[CheckResult]) -> bool:
    return not any(outcome.blocks for outcome in outcomes)


def evaluate(check: Check, context: CheckContext) -> CheckResult:
    """It raises nothing: a check that could not run fails."""
    began = time.monotonic()
    faults = [context.faults.get(name) for name in check.reads]
    fault = next(
        filter(None, [*faults, context.control_fault if check.needs_control else None]), None
    )
    if fault:
        return CheckResult(check, _could_not_run(fault), ran=False)
    try:
        verdict, ran = _verdict(check, context), True
    except Exception as error:
        if not isinstance(error, PlatformError):
            _log.exception("A check crashed", extra={"check": check.id})
        verdict, ran = _could_not_run(error), False
    return CheckResult(check, verdict, ran, round(time.monotonic() - began, 3))


def _verdict(check: Check, context: CheckContext) -> Verdict:
    if missing := [
        name for name in check.reads if name not in context.platform.lake.catalog.handles
    ]:
        return skipped(f"{missing[0]} does not exist yet in this lake")
    if check.needs_control and context.awaits_migration:
        return skipped("this release has yet to migrate the Postgres schema")
    return check.run(context.platform)


def _could_not_run(error: Exception) -> Verdict:
    if isinstance(error, UnavailableError) and not isinstance(error, MissingObjectError):
        cause = f"{str(error).rstrip('.')}. Mend that, and run the gate again."
    elif isinstance(error, PlatformError):
        cause = str(error)
    else:
        cause = f"{error!r:.500}. See whether another tool has written to the table."
    return Verdict(passed=False, detail=f"Could not run: {cause}")
