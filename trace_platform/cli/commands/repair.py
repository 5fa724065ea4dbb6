from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

if TYPE_CHECKING:
    from trace_platform.maintenance.tasks.repair import DamagedFile

app = typer.Typer()


@app.command()
def repair(
    table: Annotated[str | None, typer.Option(help="One table; by default all.")] = None,
    read_rows: Annotated[
        bool, typer.Option("--read-rows", help="Decode every row, to find damage within files.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the files.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Drop lost or damaged data files from their tables, and say what is lost with them."""
    from trace_platform.maintenance.job import TaskOptions
    from trace_platform.maintenance.tasks import repair

    inspection = repair.Inspection.ROWS if read_rows else repair.Inspection.FOOTERS
    with working() as progress, session.platform(writes=not dry_run) as platform:
        options = TaskOptions(dry_run=dry_run, patience=LEASE_PATIENCE, progress=progress)
        files = repair.repair(platform.lake, table, inspection, options)
    if as_json:
        print_json({"files": [asdict(file) for file in files], "dry_run": dry_run})
        return
    for file in files:
        say(f"{'Would drop' if dry_run else 'Dropped'} {file.table}/{file.path}: {file.cause}.")
        say(f"  {_consequence(file)}")
    if not files:
        more = "" if read_rows else " --read-rows also looks within them."
        say(f"No file is lost or damaged.{more}")
    elif dry_run:
        say("This was a dry run: nothing was changed.")


def _consequence(file: "DamagedFile") -> str:
    if not file.rows_lost:
        return f"Nothing is lost: {file.date or 'its date'} is derived again from the spans."
    rows = "an unknown number of rows" if file.rows is None else f"{file.rows:,} rows"
    if file.first_time and file.last_time:
        rows += f", from {times.rfc3339(file.first_time)} to {times.rfc3339(file.last_time)}"
    return f"Lost with it: {rows}."
