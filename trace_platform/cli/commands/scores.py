import json
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, say
from trace_platform.cli.selection import AllowStale, End, Start

app = typer.Typer()
scores = typer.Typer(help="Scores of traces, spans and conversations.", no_args_is_help=True)
app.add_typer(scores, name="scores")

Names = Annotated[list[str] | None, typer.Option(help="Only scores of this name; may be repeated.")]


@scores.command(context_settings={"ignore_unknown_options": True})  # So that -1 is a value.
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="A number, true or false, or else a label.")
    ],
    trace_id: Annotated[str | None, typer.Option(help="The trace that is scored.")] = None,
    span_id: Annotated[str | None, typer.Option(help="Only this span of the trace.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Instead of a trace.")] = None,
    comment: str | None = None,
    score_id: Annotated[
        str | None, typer.Option("--id", help="Replaces the score that has this id.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Save one score, or correct one."""
    score = {
        "id": score_id,
        "name": name,
        "value": _typed(value),
        "trace_id": trace_id,
        "span_id": span_id,
        "conversation_id": conversation,
        "comment": comment,
    }
    _save(json.dumps({"scores": [score]}).encode(), as_json=as_json)


@scores.command()
def save(
    file: Annotated[str, typer.Argument(metavar="FILE", help='{"scores": […]}; - for stdin.')],
    as_json: JsonFlag = False,
) -> None:
    """Save every score of a JSON file, or none. Each replaces any that has its id."""
    _save(read_input(file), as_json=as_json)


@scores.command("list")
def list_(
    name: Names = None,
    trace_id: Annotated[list[str] | None, typer.Option(help="Only this trace's.")] = None,
    conversation: Annotated[list[str] | None, typer.Option(help="Its own and its traces'.")] = None,
    limit: int = 100,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show scores, those that were sent last first."""
    options = {
        "name": name,
        "trace_id": trace_id,
        "conversation": conversation,
        "limit": limit,
        "cursor": cursor,
    }
    session.show("/v1/scores", options, "scores", as_json=as_json)


@scores.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: JsonFlag = False
) -> None:
    """Delete scores by their ids."""
    done = session.change("DELETE", "/v1/scores", {"id": ids}, as_json=as_json)
    if not as_json:
        say(f"Deleted {done['deleted']:,} scores.")


@scores.command()
def stats(
    name: Names = None,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, typer.Option(help="Like 1h; without it, one bucket.")] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(help="model, provider, agent, service, version, environment or label."),
    ] = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the count and mean of scores, by when their traces started."""
    options = {
        "name": name,
        "start": start,
        "end": end,
        "step": step,
        "group_by": group_by,
        "allow_stale": allow_stale,
    }
    session.show("/v1/stats/scores", options, as_json=as_json)


def _typed(text: str) -> bool | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        return text


def _save(document: bytes, *, as_json: bool) -> None:
    done = session.change("POST", "/v1/scores", body=document, as_json=as_json)
    if not as_json:
        what = f"the score {done['ids'][0]}" if done["saved"] == 1 else f"{done['saved']:,} scores"
        say(f"Saved {what}; {done['replaced']:,} replaced older ones.")
