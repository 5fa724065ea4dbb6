from dataclasses import asdict

import typer

from trace_platform.cli import session
from trace_platform.cli.output import JsonFlag, print_json, print_table, say

app = typer.Typer()


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show each table's files, version and epoch, and the live leases and readers."""
    from trace_platform.maintenance.status import lake_status

    with session.platform() as platform:
        found = asdict(lake_status(platform.lake))
    if as_json:
        print_json(found)
        return
    say(f"Lake: {found['lake']}\n")
    print_table(
        found["tables"], ["name", "version", "epoch", "dates", "files", "rows", "bytes", "behind"]
    )
    for reader in found["readers"]:
        reader["pins"] = ", ".join(f"{name}@{version}" for name, version in reader["pins"].items())
    for title in ("leases", "readers"):
        say(f"\n{title.capitalize()}:{'' if found[title] else ' none'}")
        if found[title]:
            print_table(found[title])
