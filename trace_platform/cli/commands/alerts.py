from pathlib import Path
from typing import Annotated

import typer

from trace_platform import times
from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, print_table, say
from trace_platform.errors import InvalidInputError

app = typer.Typer()
alerts = typer.Typer(help="Alert rules.", no_args_is_help=True)
app.add_typer(alerts, name="alerts")


@alerts.command("try")
def try_rules(
    name: Annotated[str | None, typer.Argument(help="One rule; by default all.")] = None,
    rules: Annotated[
        Path | None, typer.Option(help="The YAML file.", show_default="TRACE_PLATFORM_ALERT_RULES")
    ] = None,
    start: Annotated[str, typer.Option(help="RFC 3339, a date, or like now-7d.")] = "now-24h",
    end: str = "now",
    as_json: JsonFlag = False,
) -> None:
    """Show when rules would have fired on past data. Nothing is sent."""
    from trace_platform.alerts.evaluation import episodes
    from trace_platform.alerts.rules import Rule, read_rules

    if not (path := rules or session.settings().alert_rules):
        raise InvalidInputError("Give --rules, or set TRACE_PLATFORM_ALERT_RULES.")
    read = read_rules(path)
    if name is not None and name not in read:
        raise InvalidInputError(f"{path} has no rule {name!r}; it has {', '.join(read)}.")
    chosen = {key: rule for key, rule in read.items() if name in (None, key)}
    if faults := [f"{key}: {rule}" for key, rule in chosen.items() if not isinstance(rule, Rule)]:
        raise InvalidInputError("\n".join(faults))
    with session.platform() as platform:
        first, last = (times.parse_time(text, platform.lake.clock()) for text in (start, end))
        if first >= last:
            raise InvalidInputError("The window is empty: start must be before end.")
        rows = [
            {"rule": rule.name, **vars(episode), "labels": dict(episode.labels)}
            for rule in chosen.values()
            if isinstance(rule, Rule)
            for episode in episodes(platform.engine, rule, first, last)
        ]
    if as_json:
        print_json({"alerts": rows})
    elif rows:
        print_table(rows)
    else:
        say("Nothing would have fired.")
