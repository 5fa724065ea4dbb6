from dataclasses import asdict
from typing import Annotated

import typer

from trace_platform.cli import session
from trace_platform.cli.inputs import read_input
from trace_platform.cli.output import JsonFlag, print_json, print_table, say
from trace_platform.cli.selection import AllowStale, End, Start, remark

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
    import json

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
    _save(read_input(file, session.settings().max_request_size), as_json=as_json)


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
    import json

    from trace_platform.evaluation.scores.queries import Scores
    from trace_platform.query.render import document, json_bytes

    query = Scores(
        names=tuple(name or ()),
        trace_ids=tuple(trace_id or ()),
        conversations=tuple(conversation or ()),
        limit=limit,
        cursor=cursor,
    )
    with session.platform() as platform:
        answer = json.loads(json_bytes(document(platform.engine.run(query), "scores")))
    if as_json:
        print_json(answer)
    else:
        print_table(answer["scores"])
        remark(answer, len(answer["scores"]))


@scores.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: JsonFlag = False
) -> None:
    """Delete scores by their ids."""
    from trace_platform.evaluation.scores import saving

    with session.platform(writes=True) as platform:
        deleted = saving.delete(platform.lake.catalog, platform.lake.scanner, ids)
    if as_json:
        print_json({"deleted": deleted})
    else:
        say(f"Deleted {deleted:,} scores.")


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
    from trace_platform.evaluation.scores.stats import ScoreStats

    query = ScoreStats(
        names=tuple(name or ()),
        start=start,
        end=end,
        step=step,
        group_by=tuple(group_by or ()),
        allow_stale=allow_stale,
    )
    answer = session.show(query, as_json=as_json)
    if not as_json:
        remark(answer.metadata, len(answer.rows))


def _typed(text: str) -> bool | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        return text


def _save(document: bytes, *, as_json: bool) -> None:
    from trace_platform.evaluation.scores import saving
    from trace_platform.evaluation.scores.records import read_scores

    read = read_scores(document)
    with session.platform(writes=True) as platform:
        done = saving.save(platform.lake.catalog, platform.lake.scanner, read)
    if as_json:
        print_json(asdict(done))
    else:
        what = f"the score {done.ids[0]}" if done.saved == 1 else f"{done.saved:,} scores"
        say(f"Saved {what}; {done.replaced:,} replaced older ones.")
