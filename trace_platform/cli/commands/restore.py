from dataclasses import asdict
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.commands.erasures import read_export
from trace_platform.cli.output import JsonFlag, print_json, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

app = typer.Typer()


@app.command()
def restore(
    erasures: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="From `erasures export`: those since the backup."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """After putting a backup's tables back: reset Postgres, rebuild, and apply erasures again."""
    from trace_platform.maintenance.job import TaskOptions
    from trace_platform.maintenance.tasks import restore

    exported = [] if erasures is None else read_export(erasures)
    with working() as progress, session.platform(writes=True) as platform:
        options = TaskOptions(patience=LEASE_PATIENCE, progress=progress)
        report = restore.restore(platform.lake, exported, options)
    if as_json:
        print_json(asdict(report))
        return
    undone = sum(bool(each.erased) for each in report.erasures)
    say(
        f"Reset Postgres, and rebuilt it and the derived tables for {report.rebuilt.tables} tables."
    )
    say(f"Applied {len(report.erasures):,} erasures, of which the backup had undone {undone:,}.")
    if erasures is None:
        say("Only the lake's own records were applied. For later ones, run `erasures apply FILE`.")
