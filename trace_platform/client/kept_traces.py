"""`client.kept`: single traces that are kept beyond their retention."""

from datetime import datetime

import polars as pl
from pydantic import BaseModel

from trace_platform.client.arguments import Duration, segment
from trace_platform.client.connection import Connection
from trace_platform.client.frames import TEXT, TIME, frame

_PATH = "/v1/kept-traces"


class Keeping(BaseModel, frozen=True):
    """Whether one trace is kept by its id, since when, and until when."""

    trace_id: str
    kept: bool
    changed_at: datetime | None
    until: datetime | None
    """None for a trace that is kept until it is released."""


class KeptTraces:
    """Keeps traces by id, lists them, and releases them."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def keep(self, trace_id: str, period: Duration = None) -> Keeping:
        """Keep a stored trace for a period from now, like `30d`, or until it is released."""
        return self._ask("PUT", trace_id, {"for": period})

    def release(self, trace_id: str) -> Keeping:
        """Leave a trace to retention and its rules again."""
        return self._ask("DELETE", trace_id, {})

    def get(self, trace_id: str) -> Keeping:
        return self._ask("GET", trace_id, {})

    def list(self) -> pl.DataFrame:
        """The traces that are kept now, the latest request first."""
        rows = self._server.get(_PATH)["traces"]
        return frame(rows, {"trace_id": TEXT, "changed_at": TIME, "until": TIME})

    def _ask(self, method: str, trace_id: str, query: dict[str, object]) -> Keeping:
        response = self._server.send(method, f"{_PATH}/{segment(trace_id)}", query)
        return Keeping.model_validate_json(response.content)
