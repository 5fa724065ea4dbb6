"""The deployment gate: every check, less the failures that have been waived."""

import getpass
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase

from trace_platform.checks.context import CheckContext, open_check_context
from trace_platform.checks.latency.checks import LatencyChecks
from trace_platform.checks.latency.meter import Serve
from trace_platform.checks.model import Check
from trace_platform.checks.registry import IDENTITY_CHECK, checks_for
from trace_platform.checks.results import CheckResult, evaluate
from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.postgres import gate as records
from trace_platform.settings import Settings

LONGEST_WAIVER = timedelta(days=14)
LONGEST_REASON = 500


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """What one run of the gate is to check, and what it is to record."""

    only: Sequence[str] = ()
    """Patterns for a check's name, its table, or `table:name`. By default, every check."""
    accept_baseline: bool = False
    """Keep the request counts of the scenarios that are within budget, as the baseline."""
    waive: Sequence[str] = ()
    """Checks, as `table:name`, whose failure is let through from now on."""
    reason: str = ""
    waive_for: timedelta = timedelta(days=1)
    revoke: Sequence[str] = ()
    progress: Callable[[str], None] = lambda step: None


def run_gate(settings: Settings, serve: Serve, options: GateOptions) -> list[CheckResult]:
    latency_checks = LatencyChecks(serve, use_baseline=not options.accept_baseline)
    with open_check_context(settings) as context, closing(latency_checks):
        database = context.platform.lake.database
        checks = checks_for(context.tables, lambda: latency_checks)
        chosen = _chosen(checks, options.only)
        if options.accept_baseline or options.waive or options.revoke:
            _require_records(context)
            _change_waivers(context, checks, options)
        waivers = {}
        with suppress(UnavailableError):
            waivers = records.waivers(database)
        outcomes = _wrong_lake(context, [check for check in checks if check not in chosen])
        for check in chosen:
            options.progress(check.id)
            outcome = evaluate(check, context)
            waived = outcome.blocks and check.waivable
            outcomes.append(replace(outcome, waiver=waivers.get(check.id)) if waived else outcome)
        if options.accept_baseline:
            records.accept_baseline(database, latency_checks.requests, _operator())
    return outcomes


def _wrong_lake(context: CheckContext, left_out: Sequence[Check]) -> list[CheckResult]:
    """No choice of checks may pass on a lake that is not the deployment's."""
    outcomes = (evaluate(check, context) for check in left_out if check.name == IDENTITY_CHECK)
    return [outcome for outcome in outcomes if outcome.status == "failed"]


def _chosen(checks: Sequence[Check], patterns: Sequence[str]) -> list[Check]:
    def matches(check: Check, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in (check.name, check.asset, check.id))

    for pattern in patterns:
        if not any(matches(check, pattern) for check in checks):
            names = ", ".join(dict.fromkeys(check.name for check in checks))
            raise InvalidInputError(f"No check or table matches {pattern!r}. Checks are: {names}.")
    return [c for c in checks if not patterns or any(matches(c, each) for each in patterns)]


def _require_records(context: CheckContext) -> None:
    if not records.keeps_records(context.platform.lake.database):
        raise InvalidInputError(
            "The Postgres schema has no place for a baseline or a waiver yet, and the gate never "
            "migrates it. `trace-platform status` does, as does a server's start."
        )


def _change_waivers(context: CheckContext, checks: Sequence[Check], options: GateOptions) -> None:
    database, known = context.platform.lake.database, {check.id: check for check in checks}
    for name in options.waive:
        if name not in known:
            raise InvalidInputError(f"There is no check {name!r}; write it like {checks[1].id}.")
        if not known[name].waivable:
            raise InvalidInputError(
                f"{name} judges this release or its settings. Only a fault in the live lake can "
                "be waived."
            )
    reason = options.reason.strip()
    if options.waive and not (0 < len(reason) <= LONGEST_REASON and reason.isprintable()):
        raise InvalidInputError(
            f"A waiver needs a reason: a line of {LONGEST_REASON} characters at most."
        )
    if not timedelta(0) < options.waive_for <= LONGEST_WAIVER:
        raise InvalidInputError(f"A waiver lasts for some time, up to {LONGEST_WAIVER.days} days.")
    for name in options.revoke:
        if not records.revoke(database, name):
            raise InvalidInputError(f"{name!r} has no waiver.")
    for name in options.waive:
        records.waive(database, name, reason, _operator(), options.waive_for)


def _operator() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()
