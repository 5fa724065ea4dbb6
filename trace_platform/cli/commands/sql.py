import json
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, print_json, print_table, say

if TYPE_CHECKING:
    import pyarrow as pa

app = typer.Typer()

_ARROW = "application/vnd.apache.arrow.stream"


class Format(StrEnum):
    """How the rows of a statement are printed."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    ARROW = "arrow"


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One query, or - for stdin.")],
    parameters: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", help="name=text, or name:=JSON, for $name; may be repeated."),
    ] = None,
    max_rows: Annotated[int | None, typer.Option(help="Cut the answer short here.")] = None,
    timeout: Annotated[str | None, typer.Option(help="Such as 10s.")] = None,
    output: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TABLE,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also show the plan, and what was read.")
    ] = False,
    engine: Annotated[
        str | None, typer.Option(help="Run on a Spark Connect cluster: sc://host:port.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run one read-only SQL statement over the tables and datasets."""
    output = Format.JSON if as_json else output
    if explain and engine:
        raise typer.BadParameter("a cluster shows its plans itself", param_hint="--explain")
    if output is Format.ARROW and sys.stdout.isatty():
        raise typer.BadParameter("Arrow is binary; send it to a file", param_hint="--format")
    statement = {
        "query": sys.stdin.read() if query == "-" else query,
        "parameters": dict(map(_parameter, parameters or ())),
        "max_rows": max_rows,
        "timeout": timeout or None,
        "explain": explain,
    }
    if engine:
        _run_on_spark(engine, statement, output)
    else:
        _run(statement, output)


def _run(statement: dict[str, Any], output: Format) -> None:
    import pyarrow as pa

    if not session.server_url():
        from trace_platform.query.sql.workers import WORKERS

        WORKERS.warm()
    body = json.dumps(statement).encode()
    with session.api() as api:
        if output is Format.JSON:
            api.send("POST", "/v1/sql", body=body).print()
            return
        options = {"explain_in": "arrow"} if statement["explain"] else {}
        reply = api.send("POST", "/v1/sql", options, body=body, headers={"Accept": _ARROW})
    rows, explained = pa.ipc.open_stream(reply.body).read_all(), None
    if statement["explain"]:
        rows, explained = rows.replace_schema_metadata(), rows.schema.metadata[b"explain"]
    _print(rows, output, truncated=reply.headers["Sql-Truncated"] == "true")
    if explained:
        complain(json.dumps(json.loads(explained), indent=2))


def _run_on_spark(cluster: str, given: dict[str, Any], output: Format) -> None:
    from trace_platform.query.sql.output import plain_rows
    from trace_platform.query.sql.spark import run_on_spark
    from trace_platform.query.sql.statement import Statement
    from trace_platform.telemetry.profile import profiled

    timeout = times.parse_duration(given["timeout"]) if given["timeout"] else None
    statement = Statement(given["query"], given["parameters"], given["max_rows"], timeout)
    with session.platform() as platform, profiled("sql"):
        answer = run_on_spark(platform.engine, cluster, statement)
    rows = answer.rows
    if output is Format.JSON:
        print_json({"rows": plain_rows(rows), **answer.metadata, "columns": rows.column_names})
    else:
        _print(rows, output, truncated=answer.metadata["truncated"])


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        if equals:
            return name.removesuffix(":"), json.loads(value) if name.endswith(":") else value
    except (ValueError, RecursionError):
        pass
    raise typer.BadParameter(f"{text!r} is not name=text or name:=JSON", param_hint="--param")


def _print(rows: "pa.Table", output: Format, *, truncated: bool) -> None:
    from trace_platform.query.sql.messages import to_stream
    from trace_platform.query.sql.output import plain_rows, to_csv

    if output is Format.ARROW:
        sys.stdout.buffer.write(to_stream(rows))
    elif output is Format.CSV and sys.stdout.isatty():
        say(to_csv(rows).replace("\r\n", "\n").removesuffix("\n"))
    elif output is Format.CSV:
        sys.stdout.buffer.write(to_csv(rows).encode())
    elif rows.column_names == ["plan_type", "plan"]:
        say("\n\n".join(f"{row['plan_type']}:\n{row['plan']}" for row in plain_rows(rows)))
    else:
        print_table(plain_rows(rows))
    if truncated:
        complain(f"The answer was cut short at {len(rows):,} rows.")
