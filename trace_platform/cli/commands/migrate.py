import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, say

app = typer.Typer()


@app.command()
def migrate(as_json: JsonFlag = False) -> None:
    """Bring the Postgres schema up to date. Needed only where servers' own role may not."""
    from trace_platform.postgres.database import Database
    from trace_platform.runtime import postgres_url

    settings = session.lake_settings()
    applied = Database(postgres_url(settings), settings.postgres_schema).migrate()
    if as_json:
        print_json({"applied": applied})
    elif applied:
        say(f"Applied migrations {', '.join(map(str, applied))} to {settings.postgres_schema}.")
    else:
        say(f"The schema {settings.postgres_schema} is up to date.")
