from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, print_json, print_table, say

app = typer.Typer()
datasets = typer.Typer(help="Your own tables, beside the traces.", no_args_is_help=True)
app.add_typer(datasets, name="datasets")

Name = Annotated[str, typer.Argument(metavar="NAME", help="catalog.schema.name")]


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
    from trace_platform.datasets import registry
    from trace_platform.datasets.queries import describe_dataset
    from trace_platform.datasets.schemas import read_schema
    from trace_platform.tables.datasets import define

    source = read_schema(read_input(schema, session.settings().max_request_size))
    dataset = define(name, source, partition_by or (), description)
    with session.platform(writes=True) as platform:
        outcome = registry.register(platform.lake.datasets, dataset).outcome
        described = describe_dataset(platform.lake.catalog, name)
    if as_json:
        print_json({"outcome": outcome, **described})
    else:
        say(f"{name}: {outcome}, at revision {described['revision']}.")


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
    from trace_platform.datasets import inserts as rows
    from trace_platform.datasets.tabular import ReadOptions

    options = ReadOptions(
        delimiter=delimiter,
        encoding=encoding,
        header_line=header_line,
        date_order=date_order,
        decimal_mark=decimal_mark,
        epoch_unit=epoch_unit,
        timezone=timezone,
        truncate_nanoseconds=truncate_nanoseconds,
        ignore_unknown_columns=ignore_unknown_columns,
    )
    with session.platform(writes=True) as platform:
        data = read_input(file, platform.settings.max_request_size)
        done = rows.insert(platform.lake.datasets, name, data, key=key, options=options)
    if as_json:
        print_json(asdict(done))
    else:
        verb = "Already inserted" if done.replayed else "Inserted"
        say(f"{verb} {done.rows:,} rows as batch {done.batch_id}.")


@datasets.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Show every dataset."""
    from trace_platform.datasets.queries import list_datasets

    with session.platform() as platform:
        found = list_datasets(platform.lake.catalog)
    if as_json:
        print_json({"datasets": found})
    else:
        print_table(found, ["name", "rows", "files", "bytes", "description"])


@datasets.command()
def describe(name: Name, as_json: JsonFlag = False) -> None:
    """Show a dataset's columns, layout and size."""
    from trace_platform.datasets.queries import describe_dataset

    with session.platform() as platform:
        found: dict[str, Any] = describe_dataset(platform.lake.catalog, name)
    if as_json:
        print_json(found)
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
    from trace_platform.datasets.queries import DatasetPreview

    session.show(DatasetPreview(name=name, limit=limit), as_json=as_json)


@datasets.command()
def stats(name: Name, as_json: JsonFlag = False) -> None:
    """Show the nulls, and the least, greatest and mean value, of each column."""
    from trace_platform.datasets.queries import DatasetStatistics

    session.show(DatasetStatistics(name=name), "columns", as_json=as_json)
