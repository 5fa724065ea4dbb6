from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.destination import destination
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, complain, print_json, print_table, say
from trace_platform.cli.progress import LEASE_PATIENCE, working

if TYPE_CHECKING:
    from trace_platform.maintenance.erasure.records import Erasure

app = typer.Typer()
erasures = typer.Typer(
    help="The records of what was deleted, scrubbed and dropped.", no_args_is_help=True
)
app.add_typer(erasures, name="erasures")

_LARGEST_EXPORT = 2**30


@erasures.command("list")
def list_erasures(as_json: JsonFlag = False) -> None:
    """Show every erasure, oldest first, and whether it has finished."""
    rows = [
        {
            "id": record.id,
            "kind": record.kind,
            "what": _subject(record),
            "requested_by": record.requested_by,
            "finished_at": record.finished_at,
        }
        for record in _stored()
    ]
    if as_json:
        print_json({"erasures": rows})
    else:
        print_table(rows)


@erasures.command()
def export(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file; by default standard output.")
    ] = None,
) -> None:
    """Write every erasure to a file, to be applied again after a restore. It holds no value."""
    from trace_platform.maintenance.erasure.records import to_export

    if output and output.suffix in (".gz", ".zst"):
        raise typer.BadParameter("The export is plain JSON.", param_hint="--output")
    records = _stored()
    with destination(output) as file:
        file.write(to_export(records))
    complain(f"Exported {len(records):,} erasures.")


@erasures.command()
def apply(
    path: Annotated[
        str, typer.Argument(metavar="FILE", help="An export, or - for standard input.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Carry out exported erasures again. What is gone already stays gone."""
    from trace_platform.maintenance.job import TaskOptions
    from trace_platform.maintenance.tasks import erase

    records = read_export(path)
    with working() as progress, session.platform(writes=not dry_run) as platform:
        options = TaskOptions(dry_run=dry_run, patience=LEASE_PATIENCE, progress=progress)
        applied = [asdict(each) for each in erase.apply(platform.lake, records, options)]
    if as_json:
        print_json({"erasures": applied, "dry_run": dry_run})
        return
    print_table(applied)
    if dry_run:
        say("This was a dry run: nothing was changed.")


def read_export(path: str) -> "list[Erasure]":
    from trace_platform.maintenance.erasure.records import from_export

    return from_export(read_input(path, _LARGEST_EXPORT))


def _stored() -> "list[Erasure]":
    """Only the bucket is read, so this works when Postgres or a table is lost."""
    from contextlib import closing

    from trace_platform.errors import NotFoundError
    from trace_platform.maintenance.erasure.records import all_records
    from trace_platform.storage.store import Store

    settings = session.lake_settings()
    if "://" not in settings.lake and not Path(settings.lake).is_dir():
        raise NotFoundError(f"There is no lake at {settings.lake}.")
    with closing(Store(settings.lake, settings.store_timeout)) as store:
        return all_records(store)


def _subject(record: "Erasure") -> str:
    keys = ", ".join(record.attribute_keys)
    if record.kind == "traces":
        return f"{len(record.trace_ids):,} by {keys or 'id'}"
    return record.dataset or keys
