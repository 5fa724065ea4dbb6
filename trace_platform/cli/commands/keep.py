from typing import Annotated, Any

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, say

app = typer.Typer()

_PATH = "/v1/kept-traces"


@app.command()
def keep(
    trace_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    period: Annotated[
        str | None, typer.Option("--for", help="Like 30d; without it, until it is released.")
    ] = None,
    release: Annotated[
        bool, typer.Option("--release", help="Leave these traces to retention again.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="Show the traces that are kept.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Keep single traces beyond their retention. With --json, each prints a line."""
    from trace_platform.client.arguments import segment

    if listing == bool(trace_ids) or (listing and release):
        raise typer.BadParameter("Give either trace ids or --list.")
    if period is not None and (release or listing or not period):
        raise typer.BadParameter("It takes a period, to keep traces for.", param_hint="--for")
    if listing:
        session.show(_PATH, {}, "traces", ["trace_id", "changed_at", "until"], as_json=as_json)
        return
    with session.api(writes=True) as api:
        for trace_id in trace_ids or ():
            path = f"{_PATH}/{segment(trace_id)}"
            reply = api.send("DELETE" if release else "PUT", path, {"for": period})
            if as_json:
                reply.print()
            else:
                say(_described(reply.document))


def _described(trace: dict[str, Any]) -> str:
    if not trace["kept"]:
        return f"{trace['trace_id']} is left to retention and its rules."
    return f"Keeping {trace['trace_id']} until {trace['until'] or 'it is released'}."
