from dataclasses import asdict
from typing import Annotated

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.commands.delete import show_aftermath
from trace_platform.cli.output import JsonFlag, print_json, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

app = typer.Typer()


@app.command()
def scrub(
    keys: Annotated[
        list[str],
        typer.Option("--attribute", metavar="KEY", help="The attribute to remove. Repeatable."),
    ],
    start: Annotated[str | None, typer.Option(help="Only spans from this time.")] = None,
    end: Annotated[str | None, typer.Option(help="Only spans before this time.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove an attribute, such as a leaked secret, from stored spans. The traces stay."""
    from trace_platform.maintenance.erasure import scrub
    from trace_platform.maintenance.job import TaskOptions

    if any("=" in key for key in keys):  # The key is recorded, so it must not hold the secret.
        raise typer.BadParameter("Give the key alone, with no value.", param_hint="--attribute")
    wanted = scrub.AttributesToScrub(
        keys=keys,
        start=None if start is None else times.parse_time(start, times.now()),
        end=None if end is None else times.parse_time(end, times.now()),
    )
    with working() as progress, session.platform(writes=not dry_run) as platform:
        options = TaskOptions(dry_run=dry_run, patience=LEASE_PATIENCE, progress=progress)
        report = scrub.scrub(platform.lake, wanted, options)
    if as_json:
        print_json(asdict(report))
        return
    verb = "Would scrub" if dry_run else "Scrubbed"
    say(f"{verb} {report.spans:,} spans, in {report.files_rewritten:,} files.")
    show_aftermath(report)
