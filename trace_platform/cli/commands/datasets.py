from typing import Annotated, Any, Literal

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, print_table, say
from trace_platform.errors import InvalidInputError

app = typer.Typer()
datasets = typer.Typer(help="Your own tables, beside the traces.", no_args_is_help=True)
app.add_typer(datasets, name="datasets")

Name = Annotated[str, typer.Argument(metavar="NAME", help="catalog.schema.name")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count.")]


@datasets.command()
def register(
    name: Name,
    schema: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A JSON Schema, an Arrow or Parquet file, or -."),
    ],
    partition_by: Annotated[
        list[str] | None, typer.Option(help="A column to partition by; may be repeated.")
    ] = None,
    description: Annotated[str, typer.Option(help="What the dataset holds.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Make a dataset, or add nullable columns to one."""
    options = {"partition_by": partition_by, "description": description}
    path, body = _path(name), read_input(schema)
    done = session.change("PUT", path, options, body=body, as_json=as_json)
    if not as_json:
        say(f"{name}: {done['outcome']}, at revision {done['revision']}.")


@datasets.command()
def insert(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="JSON, CSV, Arrow or Parquet; - for stdin.")
    ],
    key: Annotated[
        str | None, typer.Option("--idempotency-key", help="Makes it safe to run this again.")
    ] = None,
    delimiter: Annotated[str | None, typer.Option(help="The CSV separator.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252.")] = None,
    header_line: Annotated[int | None, typer.Option(help="The CSV header's line.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For dates like 03/04/2025.")
    ] = None,
    decimal_mark: Annotated[
        Literal[".", ","] | None, typer.Option(help="For numbers like 1,250.")
    ] = None,
    epoch_unit: Annotated[
        Literal["s", "ms", "us", "ns", "excel"] | None,
        typer.Option(help="For times that are numbers."),
    ] = None,
    timezone: Annotated[str, typer.Option(help="For times that state no offset.")] = "UTC",
    truncate_nanoseconds: Annotated[
        bool, typer.Option("--truncate-nanoseconds", help="Cut times to the microsecond.")
    ] = False,
    ignore_unknown_columns: Annotated[
        bool, typer.Option("--ignore-unknown-columns", help="Drop what the schema lacks.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Insert every row of a file, or none."""
    options = {
        "key": key,
        "delimiter": delimiter,
        "encoding": encoding,
        "header_line": header_line,
        "date_order": date_order,
        "decimal_mark": decimal_mark,
        "epoch_unit": epoch_unit,
        "timezone": timezone,
        "truncate_nanoseconds": truncate_nanoseconds,
        "ignore_unknown_columns": ignore_unknown_columns,
    }
    if key == "":
        raise InvalidInputError("The idempotency key is empty.")
    path, body = f"{_path(name)}/rows", read_input(file)
    done = session.change(
        "POST", path, options, body=body, repeatable=key is not None, as_json=as_json
    )
    if not as_json:
        verb = "Already inserted" if done["replayed"] else "Inserted"
        say(f"{verb} {done['rows']:,} rows as batch {done['batch_id']}.")


@datasets.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Show every dataset."""
    columns = ["name", "rows", "files", "bytes", "description"]
    session.show("/v1/datasets", {}, "datasets", columns, as_json=as_json)


@datasets.command()
def describe(name: Name, as_json: JsonFlag = False) -> None:
    """Show a dataset's columns, layout and size."""
    found = session.ask(_path(name), as_json=as_json)
    if as_json:
        return
    partitions = ", ".join(["partition_date", *found["partition_by"]])
    say(f"{name}: {found['rows']:,} rows in {found['files']:,} files, partitioned by {partitions}.")
    print_table(found["columns"])


@datasets.command()
def preview(
    name: Name,
    limit: Annotated[int, typer.Option(help="How many rows.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show the newest rows."""
    options = {"limit": limit, "non_finite": None if as_json else "text"}
    session.show(f"{_path(name)}/preview", options, as_json=as_json)


@datasets.command()
def stats(name: Name, as_json: JsonFlag = False) -> None:
    """Show the nulls, and the least, greatest and mean value, of each column."""
    session.show(f"{_path(name)}/stats", {}, "columns", as_json=as_json)


@datasets.command()
def drop(name: Name, dry_run: DryRun = False, as_json: JsonFlag = False) -> None:
    """Remove a dataset and all its rows, for good."""
    done = _erase(_path(name), {}, dry_run=dry_run, as_json=as_json)
    if not as_json:
        verb = "Would drop" if dry_run else "Dropped"
        say(f"{verb} {name}: {done['rows']:,} rows in {done['files']:,} files.")
        _say_when_gone(done)


@datasets.command()
def delete(
    name: Name,
    where: Annotated[
        list[str] | None,
        typer.Option(help="Like region=north, total<5 or 'note is null'. All must hold."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete some rows of a dataset, for good."""
    if "" in (where or ()):
        raise typer.BadParameter("A condition is empty.", param_hint="--where")
    options = {"where": where, "all": everything}
    done = _erase(f"{_path(name)}/rows", options, dry_run=dry_run, as_json=as_json)
    if not as_json:
        say(f"{'Would delete' if dry_run else 'Deleted'} {done['rows']:,} rows of {name}.")
        _say_when_gone(done)


def _erase(path: str, options: dict[str, Any], *, dry_run: bool, as_json: bool) -> dict[str, Any]:
    options = options | {"dry_run": dry_run}
    with session.api(writes=not dry_run) as api:
        reply = api.send("DELETE", path, options, repeatable=dry_run)
    if as_json:
        reply.print()
    return reply.document


def _say_when_gone(done: dict[str, Any]) -> None:
    if moment := done["bytes_gone_after"]:
        say(f"The bytes are physically gone with the first vacuum after {moment}.")


def _path(name: str) -> str:
    from trace_platform.client.arguments import name_segment

    return f"/v1/datasets/{name_segment(name)}"
