"""How `trace-platform up` tells the canary, in any process of the same home, of its server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trace_platform.settings import Settings


@contextmanager
def advertised(settings: Settings, url: str) -> Iterator[None]:
    _note(settings).write_text(json.dumps({settings.lake: url}))
    try:
        yield
    finally:
        _note(settings).unlink(missing_ok=True)


def local_server_url(settings: Settings) -> str | None:
    """The server that `up` runs in this home, if it serves this very lake."""
    try:
        urls: dict[str, str] = json.loads(_note(settings).read_text())
    except (OSError, ValueError):
        return None
    return urls.get(settings.lake)


def _note(settings: Settings) -> Path:
    return settings.home / "up-server.json"
