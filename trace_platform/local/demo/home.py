"""The demo's own home, which keeps its data out of the user's lake and Postgres."""

from collections.abc import MutableMapping
from fnmatch import fnmatchcase
from pathlib import Path

from trace_platform.errors import InvalidInputError
from trace_platform.settings import PREFIX

_MARKER = "demo-home"
_NOT_FOR_THE_DEMO = (
    # Whatever leads to the user's own data, servers or alerts.
    *("*URL", "*ENDPOINT", "POSTGRES_SCHEMA", "GATE_*", "HOME"),
    # What would keep the demo's own traffic out.
    *("*TOKEN", "*TOKENS", "TLS_*", "SERVER_ROLE"),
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
    removed = sorted(
        name
        for name in environment
        if any(fnmatchcase(name.upper(), PREFIX + pattern) for pattern in _NOT_FOR_THE_DEMO)
    )
    for name in removed:
        del environment[name]
    environment[f"{PREFIX}HOME"] = str(demo)
    return [name for name in removed if name != f"{PREFIX}HOME"]
