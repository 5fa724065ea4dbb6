from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, plain, print_json, say
from trace_platform.cli.progress import working
from trace_platform.errors import InvalidInputError

if TYPE_CHECKING:
    from trace_platform.checks.results import CheckResult
    from trace_platform.settings import Settings

app = typer.Typer()

_CHECK = "TABLE:CHECK"


@app.command()
def check(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Run only this check, table or TABLE:CHECK; * is any."
        ),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write JUnit XML to this file.")
    ] = None,
    accept_baseline: Annotated[
        bool, typer.Option("--accept-baseline", help="Keep this run's request counts to judge by.")
    ] = False,
    waive: Annotated[
        list[str] | None,
        typer.Option(metavar=_CHECK, help="Let this fault of the live lake through for a time."),
    ] = None,
    reason: Annotated[str, typer.Option(help="Why it is waived. This is recorded.")] = "",
    waive_for: Annotated[str, typer.Option(help="How long the waiver lasts.")] = "1d",
    revoke: Annotated[
        list[str] | None, typer.Option(metavar=_CHECK, help="End this check's waiver.")
    ] = None,
    record: Annotated[bool, typer.Option(help="Record the results in Dagster.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Run the deployment gate. It exits 1 if this release should not be rolled out."""
    from trace_platform.checks.gate import GateOptions, run_gate
    from trace_platform.checks.results import passed
    from trace_platform.orchestration.gate_server import serve_in_process

    settings = session.lake_settings()
    with working() as progress:
        options = GateOptions(
            only=only or (),
            accept_baseline=accept_baseline,
            waive=waive or (),
            reason=reason,
            waive_for=times.parse_duration(waive_for),
            revoke=revoke or (),
            progress=progress,
        )
        outcomes = run_gate(settings, serve_in_process, options)
    if as_json:
        print_json({"passed": passed(outcomes), "checks": [each.as_json() for each in outcomes]})
    else:
        _print(outcomes)
    if record:
        _record(settings, outcomes)
    if junit:
        _write_junit(junit, outcomes)
    raise typer.Exit(0 if passed(outcomes) else 1)


def _print(outcomes: Sequence["CheckResult"]) -> None:
    """What blocks comes last, where the end of a log shows it."""
    for each in sorted(outcomes, key=lambda each: (each.blocks, not each.verdict.passed)):
        status = each.status.upper() if each.blocks else each.status
        say(f"{status:8}{each.check.id}  {plain(each.detail)}")
    counts = Counter(each.status for each in outcomes)
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    blockers = [each.check for each in outcomes if each.blocks]
    say(f"\nThe gate {'FAILED' if blockers else 'passed'}: {tally}.")
    if counts["skipped"] and not blockers:
        say("A skipped check found nothing to examine, so it vouches for nothing.")
    if blockers and all(each.waivable for each in blockers):
        waivers = " ".join(f"--waive {each.id}" for each in blockers)
        say(f"To ship a release that repairs this: trace-platform check {waivers} --reason '…'")


def _record(settings: "Settings", outcomes: Sequence["CheckResult"]) -> None:
    from trace_platform.orchestration import gate

    try:
        gate.record(settings, outcomes)
    except Exception as error:  # Dagster's trouble must not hold back the release that mends it.
        complain(f"Warning: the results were not recorded in Dagster: {error}")


def _write_junit(path: Path, outcomes: Sequence["CheckResult"]) -> None:
    from trace_platform.checks.junit import junit_xml

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(junit_xml(outcomes))
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}.") from None
