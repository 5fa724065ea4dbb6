import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, say

app = typer.Typer()


@app.command()
def down(as_json: JsonFlag = False) -> None:
    """Stop the embedded Postgres of this home, and of its demo. No data is lost."""
    from trace_platform.local.demo.home import demo_home
    from trace_platform.postgres import embedded

    home = session.settings().home
    stopped = [str(each) for each in sorted({home, demo_home(home)}) if embedded.stop(each)]
    if as_json:
        print_json({"stopped": stopped})
        return
    for each in stopped:
        say(f"Stopped the Postgres in {each}.")
    if not stopped:
        say(f"No embedded Postgres is running in {home}.")
