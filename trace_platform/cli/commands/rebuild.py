from dataclasses import asdict

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

app = typer.Typer()


@app.command()
def rebuild(as_json: JsonFlag = False) -> None:
    """Rebuild Postgres state, the derived tables and the index. Servers may keep running."""
    from trace_platform.maintenance.job import TaskOptions
    from trace_platform.maintenance.tasks import rebuild

    with working() as progress, session.platform(writes=True) as platform:
        options = TaskOptions(patience=LEASE_PATIENCE, progress=progress)
        report = rebuild.rebuild(platform.lake, options)
    if as_json:
        print_json(asdict(report))
        return
    say(f"Restored {report.tables} tables' state, and {report.files_given_bounds:,} files' bounds.")
    for table, rows in report.derived_rows.items():
        say(f"Derived {table} again: {rows:,} rows.")
    say(f"Indexed the attributes of {report.files_indexed:,} files again.")
