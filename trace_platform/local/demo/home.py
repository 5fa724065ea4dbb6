"""The demo's own home, which keeps its data out of the user's lake and Postgres."""

from collections.abc import MutableMapping
from pathlib import Path

from trace_platform.errors import InvalidInputError
from trace_platform.settings import PREFIX

_MARKER = "demo-home"
_NOT_FOR_THE_DEMO = (
    # Where the user's data and alerts go.
    *(
        "lake_url",
        "postgres_url",
        "postgres_schema",
        "dagster_postgres_url",
        "dagster_failure_webhook_url",
    ),
    # What would keep the demo's own traffic out.
    *("ingest_tokens", "read_tokens", "admin_tokens", "tls_certificate", "tls_key", "server_role"),
)


def demo_home(home: Path) -> Path:
    """`demo/` in the home; or the home itself, for a shell that is already pointed at the demo."""
    return home if (home / _MARKER).exists() else home / "demo"


def enter_demo(home: Path, environment: MutableMapping[str, str]) -> list[str]:
    """Point the environment at the demo. Returns the variables that this took out of it."""
    demo = demo_home(home)
    try:
        demo.mkdir(parents=True, exist_ok=True)
        if not (demo / _MARKER).exists() and any(demo.iterdir()):
            raise InvalidInputError(f"The demo needs {demo}, which holds something else.")
        (demo / _MARKER).touch()
    except OSError as error:
        raise InvalidInputError(f"Cannot make the demo's home in {home}: {error}") from None
    # Settings are read in any case of letters.
    unwanted = {f"{PREFIX}{name}".upper() for name in (*_NOT_FOR_THE_DEMO, "home")}
    removed = sorted(name for name in environment if name.upper() in unwanted)
    for name in removed:
        del environment[name]
    environment[f"{PREFIX}HOME"] = str(demo)
    return [name for name in removed if name != f"{PREFIX}HOME"]
