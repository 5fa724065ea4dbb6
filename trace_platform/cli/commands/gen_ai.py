from collections.abc import Mapping
from typing import Annotated, Any

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, complain, say
from trace_platform.cli.selection import AllowStale, End, Start, remark

app = typer.Typer()
genai = typer.Typer(help="Model, agent and tool calls.", no_args_is_help=True)
app.add_typer(genai, name="genai")

Values = Annotated[list[str] | None, typer.Option(help="A filter; repeat it to match any.")]
Failed = Annotated[
    bool | None, typer.Option("--errors/--no-errors", help="Whether the call failed.")
]
Where = Annotated[
    list[str] | None, typer.Option(help='Like user.tier = "free". Attributes are inherited.')
]
Cursor = Annotated[str | None, typer.Option(help="Where the page before this one ended.")]

_FIGURES = ("calls", "errors", "p50_ns", "p95_ns", "input_tokens", "output_tokens", "cost_usd")
_LISTED = (
    *("start_time", "trace_id", "operation", "model", "agent", "tool", "duration_ns"),
    *("input_tokens", "output_tokens", "cost_usd", "error_type"),
)


def _options(context: typer.Context) -> dict[str, object]:
    """These commands' options are named as the API's parameters are."""
    return {name: value for name, value in context.params.items() if name != "as_json"}


def _remark_on_cost(unpriced: int, metadata: Mapping[str, Any]) -> None:
    if unpriced:
        complain(
            f"The cost leaves out calls with no known price: {unpriced:,}. "
            "TRACE_PLATFORM_MODEL_PRICES adds prices."
        )
    if unknown := metadata.get("unknown_usage"):
        complain(f"The cost leaves out usage that was not understood: {', '.join(unknown)}.")


@genai.command()
def stats(
    context: typer.Context,
    start: Start = None,
    end: End = None,
    step: Annotated[str | None, typer.Option(help="Like 5m; without it, one bucket.")] = None,
    group_by: Annotated[
        list[str] | None, typer.Option(help="Like agent,model or attribute:user.id.")
    ] = None,
    operation: Values = None,
    provider: Values = None,
    model: Values = None,
    agent: Values = None,
    tool: Values = None,
    error_type: Values = None,
    service: Values = None,
    entity: Values = None,
    conversation: Values = None,
    trace_id: Values = None,
    user: Values = None,
    environment: Values = None,
    exact_model: Values = None,
    where: Where = None,
    errors: Failed = None,
    order_by: Annotated[str | None, typer.Option(help="Like cost_usd; greatest first.")] = None,
    limit: Annotated[int | None, typer.Option(help="Rows on a page; by default all.")] = None,
    cursor: Cursor = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Calls, errors, latency, tokens and cost."""
    groups = [name.strip() for text in group_by or () for name in text.split(",") if name.strip()]
    options = _options(context) | {"group_by": groups}
    columns = ["time", *groups, *_FIGURES, "unpriced_calls"]
    if "agent" in groups:
        columns += ["inclusive_cost_usd", "inclusive_unpriced_calls"]
    answer = session.show("/v1/stats/genai", options, "rows", columns, as_json=as_json)
    if not as_json:
        _remark_on_cost(sum(row["unpriced_calls"] for row in answer["rows"]), answer)


@genai.command()
def spans(
    context: typer.Context,
    start: Start = None,
    end: End = None,
    operation: Values = None,
    provider: Values = None,
    model: Values = None,
    agent: Values = None,
    tool: Values = None,
    error_type: Values = None,
    service: Values = None,
    entity: Values = None,
    conversation: Values = None,
    trace_id: Values = None,
    user: Values = None,
    environment: Values = None,
    exact_model: Values = None,
    where: Where = None,
    errors: Failed = None,
    content: Annotated[bool, typer.Option("--content", help="Put messages in the JSON.")] = False,
    limit: int = 50,
    cursor: Cursor = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """List calls, newest first."""
    options = _options(context) | {"content": content and as_json}
    session.show("/v1/genai/spans", options, "spans", _LISTED, as_json=as_json)


@genai.command("conversation")
def show_conversation(
    conversation_id: Annotated[str, typer.Argument(metavar="ID")],
    limit: int = 1000,
    cursor: Cursor = None,
    allow_stale: AllowStale = False,
    as_json: JsonFlag = False,
) -> None:
    """Show one conversation, in order."""
    from trace_platform.cli.transcript import print_transcript
    from trace_platform.client.arguments import segment

    path = f"/v1/genai/conversations/{segment(conversation_id)}"
    options = {"limit": limit, "cursor": cursor, "allow_stale": allow_stale}
    answer = session.ask(path, options, as_json=as_json)
    if as_json:
        return
    print_transcript(answer["spans"])
    totals = answer["totals"]
    cost = "no known cost" if totals["cost_usd"] is None else f"${totals['cost_usd']:,.6f}"
    say(
        f"In all: {totals['calls']:,} calls, {totals['input_tokens']:,} tokens in, "
        f"{totals['output_tokens']:,} out, {cost}"
    )
    _remark_on_cost(totals["unpriced_calls"], answer)
    remark(answer, len(answer["spans"]))
